// Number and unit formatting.

// Each unit with its length in micrometers, largest first.
const LENGTH_UNITS = [
  ["km", 1e9],
  ["m", 1e6],
  ["mm", 1e3],
  ["µm", 1],
  ["nm", 1e-3],
];
const NUMBER_FORMAT = new Intl.NumberFormat("en", {
  maximumSignificantDigits: 4,
  maximumFractionDigits: 0,
  roundingPriority: "morePrecision",
});

export const formatNumber = (value) => NUMBER_FORMAT.format(value);

export const formatCount = (count, noun, plural = `${noun}s`) =>
  `${formatNumber(count)} ${count === 1 ? noun : plural}`;

export const formatPercent = (fraction, digits = 1) => `${(100 * fraction).toFixed(digits)}%`;

/** Return [symbol, micrometers] of the largest unit that does not exceed `micrometers`. */
export const selectLengthUnit = (micrometers) =>
  LENGTH_UNITS.find(([, size]) => micrometers >= size) ?? LENGTH_UNITS.at(-1);

export function formatLength(micrometers) {
  const [symbol, size] = selectLengthUnit(micrometers);
  return `${formatNumber(micrometers / size)} ${symbol}`;
}

export function formatArea(pixelCount, pixelSize) {
  if (!pixelSize) return formatCount(pixelCount, "pixel");
  const [symbol, size] = selectLengthUnit(Math.sqrt(pixelCount) * pixelSize);
  return `${formatNumber(pixelCount * (pixelSize / size) ** 2)} ${symbol}²`;
}

/** Capitalize a server message, unless it begins with a file name or path. */
export const formatSentence = (message) =>
  message.replace(/^[a-z](?=[a-z]* )/, (letter) => letter.toUpperCase());
