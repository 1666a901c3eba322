// Unpacks the tables of rte/report/drawing.py, and searches their columns.

async function unpackColumn(text) {
  const binary = atob(text);
  const packed = new Uint8Array(binary.length);
  for (let i = 0; i < binary.length; i++) packed[i] = binary.charCodeAt(i);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  const planes = new Uint8Array(await new Response(stream).arrayBuffer());
  const bytes = new Uint8Array(planes.length);
  for (let plane = 0, from = 0; plane < 8; plane++) {
    for (let to = plane; to < bytes.length; to += 8) bytes[to] = planes[from++];
  }
  return new Float64Array(bytes.buffer);
}

async function unpack(table) {
  const columns = Object.entries(table).map(async ([name, text]) => [name, await unpackColumn(text)]);
  return Object.fromEntries(await Promise.all(columns));
}

// Turns `step` and `length`, in nanoseconds, into `start` and `end`, in seconds.
function withIntervals({ step, length, ...others }) {
  for (let i = 0, time = 0; i < step.length; i++) {
    time += step[i];
    step[i] = time / 1e9;
    length[i] = (time + length[i]) / 1e9;
  }
  return { start: step, end: length, ...others };
}

// The first index from `low` on whose value is above `value`, in a sorted column.
function firstAbove(column, value, low = 0) {
  let high = column.length;
  if (low < high && column[low] > value) return low;
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (column[middle] > value) high = middle;
    else low = middle + 1;
  }
  return low;
}
