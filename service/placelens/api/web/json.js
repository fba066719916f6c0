// JSON in which integers stay exact: one that a number cannot represent is a bigint.

const LONG_INTEGER_PATTERN = /(?<![.\d])\d{16}/;

/** @param {string} text */
export function parseJson(text) {
  if (!LONG_INTEGER_PATTERN.test(text)) return JSON.parse(text); // faster without a reviver
  return JSON.parse(text, (_key, value, context) => {
    const isUnsafe = typeof value === "number" && !Number.isSafeInteger(value);
    return isUnsafe && /^-?\d+$/.test(context?.source) ? BigInt(context.source) : value;
  });
}

/** @param {unknown} data */
export function stringifyJson(data) {
  return JSON.stringify(data, (_key, value) =>
    typeof value === "bigint" ? JSON.rawJSON(`${value}`) : value,
  );
}
