// Decoders for the formats that encoding.py writes.

const ESCAPE_BYTE = -128;

function decompress(text) {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("deflate")));
}

const decodeJson = (text) => decompress(text).json();

/** Decode delta-encoded columns. `quanta` pairs each column's name with its quantisation step. */
async function decodeColumns(texts, quanta) {
  const [deltas, largeDeltas] = await Promise.all(
    texts.map((text) => decompress(text).arrayBuffer()),
  );
  const reader = {
    deltas: new Int8Array(deltas),
    largeDeltas: new Int32Array(largeDeltas),
    offset: 0,
    largeOffset: 0,
    value: 0,
  };
  const rowCount = deltas.byteLength / quanta.length;
  return Object.fromEntries(
    quanta.map(([name, quantum]) => [name, readColumn(reader, rowCount, quantum)]),
  );
}

/** Read the next column, and advance `reader` past it. */
function readColumn(reader, rowCount, quantum) {
  const { deltas, largeDeltas } = reader;
  let { offset, largeOffset, value } = reader;
  const column = new Float32Array(rowCount);
  for (let row = 0; row < rowCount; row++) {
    const delta = deltas[offset++];
    value += delta === ESCAPE_BYTE ? largeDeltas[largeOffset++] : delta;
    column[row] = value * quantum;
  }
  Object.assign(reader, { offset, largeOffset, value });
  return column;
}
