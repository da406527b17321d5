// Quantities as people read them.

const short = (value) => String(Number(value.toPrecision(3)));

function withPrefix(value, unit) {
  const prefixes = [[1e12, "T"], [1e9, "G"], [1e6, "M"], [1e3, "k"]];
  const [scale, prefix] = prefixes.find(([least]) => value >= least) ?? [1, ""];
  return `${short(value / scale)} ${prefix}${unit}`;
}

export const rate = (bps) => withPrefix(bps, "bps");
export const bytes = (size) => withPrefix(size, "B");
export const times = (ratio) => `${ratio.toFixed(2)}×`;
export const whole = (number) => number.toLocaleString("en");
const plural = (noun) => (noun.endsWith("ch") ? `${noun}es` : `${noun}s`);
export const count = (number, noun) => `${whole(number)} ${number === 1 ? noun : plural(noun)}`;
export const percent = (value) => (value === null ? "unknown" : `${value}%`);
export const clock = (unixS) => new Date(unixS * 1000).toLocaleTimeString([], { hour12: false });

export function duration(lengthS) {
  const [unitS, unit] = [[86_400, "days"], [3600, "h"], [60, "min"]].find(([each]) => lengthS >= 2 * each) ?? [1, "s"];
  return `${Math.max(0, Math.round(lengthS / unitS))} ${unit}`;
}

export function seconds(value) {
  if (value === null || value === undefined) return "–";
  if (typeof value === "string") return "never"; // Infinity, which JSON has no number for.
  return value >= 1 ? `${short(value)} s` : `${short(value * 1000)} ms`;
}
