// Values as people read them.

const UNSEEN = /[\p{Cc}\p{Bidi_Control}\u200b\u2028\u2029\u2060\ufeff]/gu;
const MIB = 1024 * 1024;

/** @param {string} character */
function escaped(character) {
  const code = character.charCodeAt(0);
  return code < 256 ? `\\x${code.toString(16).padStart(2, "0")}` : `\\u${code.toString(16).padStart(4, "0")}`;
}

/** Spells out the characters with which a name could hide, or pass for another. @param {string} text */
export const visible = (text) => text.replace(UNSEEN, escaped);

/** The same for text that has lines and tabs. @param {string} text */
export const visibleLines = (text) =>
  text.replace(/\r\n/g, "\n").replace(UNSEEN, (found) => ("\n\t".includes(found) ? found : escaped(found)));

/** @param {number} count */
export function bytes(count) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), units.length - 1);
  const value = count / 1024 ** power;
  return `${Number(value.toFixed(value < 10 && power ? 1 : 0))} ${units[power]}`;
}

/** @param {Resources} resources */
export const size = ({ vcpu, memory_mib = 0 }) => `${vcpu} vCPU · ${bytes(memory_mib * MIB)}`;

/** @param {number} milliseconds */
export function duration(milliseconds) {
  const seconds = Math.round(Math.abs(milliseconds) / 1000);
  if (seconds < 120) return `${seconds} s`;
  if (seconds < 2 * 3600) return `${Math.round(seconds / 60)} min`;
  return seconds < 48 * 3600 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} days`;
}

/** @param {string} time */
export function relative(time) {
  const ahead = Date.parse(time) - Date.now();
  if (Math.abs(ahead) < 5000) return "just now";
  return ahead > 0 ? `in ${duration(ahead)}` : `${duration(ahead)} ago`;
}

const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });

/** @param {string} time */
export const clock = (time) => CLOCK.format(new Date(time));

/** @param {number} count @param {string} one @param {string} many */
export const counted = (count, one, many = `${one}s`) => `${count} ${count === 1 ? one : many}`;

/** @param {Sandbox | Snapshot} record */
export const nameOf = (record) => visible(("label" in record ? record.label : record.name) || record.id);

/** @param {unknown} error */
export function sentence(error) {
  const message = visibleLines(error instanceof Error ? error.message : String(error));
  return message.charAt(0).toUpperCase() + message.slice(1);
}
