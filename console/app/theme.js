// Light or dark: the system's choice, until the user makes another.

const ITEM = "berth.theme";
const system = matchMedia("(prefers-color-scheme: dark)");

/** Fires "change". */
export const themeEvents = new EventTarget();

const systemTheme = () => (system.matches ? "dark" : "light");

export function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem(ITEM) ?? systemTheme();
  themeEvents.dispatchEvent(new Event("change"));
}

/** Going back to the system's choice follows the system again. */
export function switchTheme() {
  const other = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
  if (other === systemTheme()) localStorage.removeItem(ITEM);
  else localStorage.setItem(ITEM, other);
  applyTheme();
}

system.addEventListener("change", applyTheme);
