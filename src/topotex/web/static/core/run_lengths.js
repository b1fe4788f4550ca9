// Decodes the run-length encoded integer maps that web/responses.py writes.

import { sendRequest } from "./api.js";

export const MAX_MAP_VALUE = 65535;

/** Return {width, height, sampleRow, pixelCounts, metadata}, or null for an empty response. */
export async function fetchMap(path, query, signal) {
  const response = await sendRequest(path, query, { signal });
  if (response.status === 204) return null;
  const buffer = await response.arrayBuffer();
  const [width, height, runCount] = new Uint32Array(buffer, 0, 3);
  const runEnds = new Uint32Array(buffer, 12, runCount);
  const runValues = new Uint16Array(buffer, 12 + 4 * runCount, runCount);
  const metadata = JSON.parse(new TextDecoder().decode(buffer.slice(12 + 6 * runCount)));
  const firstRunOfRow = new Uint32Array(height);
  const pixelCounts = new Uint32Array(runValues.reduce((a, b) => Math.max(a, b), 255) + 1);
  for (let run = 0, start = 0, row = 0; run < runCount; start = runEnds[run++]) {
    pixelCounts[runValues[run]] += runEnds[run] - start;
    while (row * width < runEnds[run]) firstRunOfRow[row++] = run;
  }

  /** Write the values of `row` at the ascending `columns` into `output`, without expanding runs. */
  function sampleRow(row, columns, output) {
    let run = firstRunOfRow[row];
    for (let i = 0; i < columns.length; i++) {
      while (runEnds[run] <= row * width + columns[i]) run++;
      output[i] = runValues[run];
    }
  }
  return { width, height, sampleRow, pixelCounts, metadata };
}
