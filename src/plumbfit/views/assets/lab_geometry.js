// Small arithmetic on points. A box is [[left, right], [bottom, top]].

const dot = (a, b) => a.reduce((sum, value, index) => sum + value * b[index], 0);
const minus = (a, b) => a.map((value, index) => value - b[index]);
const times = (matrix, vector) => matrix.map((row) => dot(row, vector));
const clamp = (value, [low, high]) => Math.min(Math.max(value, low), high);
const between = ([first, last], share) => first + (last - first) * share;
const spaced = (ends, count) => Array.from({ length: count }, (_, i) => between(ends, i / (count - 1)));
const isInside = (point, box) => point.every((value, axis) => value === clamp(value, box[axis]));
const xy = (points) => ({ x: points.map(([x]) => x), y: points.map(([, y]) => y) });

// The v for which the matrix times v is the vector, in one or two dimensions.
function solved(matrix, [p, q]) {
  if (matrix.length === 1) return [p / matrix[0][0]];
  const [[a, b], [c, d]] = matrix;
  return [(p * d - b * q) / (a * d - b * c), (a * q - p * c) / (a * d - b * c)];
}

// The ends of the part of a segment that lies in a box, or null.
function clipped(from, to, box) {
  let [enters, leaves] = [0, 1];
  for (const [axis, ends] of box.entries()) {
    const shares = ends.map((end) => (end - from[axis]) / (to[axis] - from[axis]));
    if (shares.some(Number.isNaN)) continue; // it runs along an edge
    enters = Math.max(enters, Math.min(...shares));
    leaves = Math.min(leaves, Math.max(...shares));
  }
  if (enters > leaves) return null;
  return [enters, leaves].map((share) =>
    from.map((value, axis) => clamp(between([value, to[axis]], share), box[axis])),
  );
}

// A range that holds these values too, with a margin where it had to grow.
function widened([low, high], values) {
  const [least, most] = [Math.min(low, ...values), Math.max(high, ...values)];
  const margin = 0.05 * (most - least);
  return [least < low ? least - margin : low, most > high ? most + margin : high];
}
