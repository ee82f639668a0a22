// The API's own types. `npm run check` generates them from openapi.json.
type Schemas = import("../../build/console-api").components["schemas"];

type Build = Schemas["Build"];
type BuildEntry = Schemas["BuildEntry"];
type Diff = Schemas["Diff"];
type EgressEntry = Schemas["EgressEntry"];
type EgressRule = Schemas["EgressRule"];
type FileEntry = Schemas["FileEntry"];
type Frame = Schemas["Frame"];
type Handle = Schemas["Handle"];
type Info = Schemas["Info"];
type NetworkPolicy = Schemas["NetworkPolicy"];
type Operation = Schemas["Operation"];
type Pool = Schemas["Pool"];
type Resources = Schemas["Resources"];
type Sandbox = Schemas["Sandbox"];
type Session = Schemas["Session"];
type Snapshot = Schemas["Snapshot"];
type Stats = Schemas["Stats"];
type Template = Schemas["Template"];

/** A string is always a text node. */
type Child = Node | string | number | false | null | undefined | Child[];

/** What a page draws in. The signal fires when the user leaves it. */
interface View {
  root: HTMLElement;
  signal: AbortSignal;
  /** What its route's pattern captured. */
  parts: string[];
  query: URLSearchParams;
  info: Info;
}

/** What a tab of a sandbox's page draws in. */
interface Tab extends View {
  /** As last read. */
  sandbox(): Sandbox;
  /** Calls back after each reading. */
  onRead(listener: () => void): void;
}
