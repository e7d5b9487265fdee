// The reader's own line. `state.guess` holds its raw coefficients, so it outlasts a change of columns.

const GRIPS = [0.15, 0.85]; // where the line's handles are, as shares of its length

const own = {
  isShown: () => element("show-own").checked,
  run: () => ({ key: "own", name: "Your own line", colour: colour("own") }),
  coef: () => times(scaling().fromRaw, own.raw()),
  heights: () => times(data.rows.ends, own.raw()).map((height) => height + data.rows.held),

  raw: () => state.guess ?? own.start(),

  // Until it is moved, the line is level, and passes through the middle of the best one.
  start() {
    const { optimum, ends, intercept } = data.rows;
    if (optimum.length === 1) return [optimum[0] / 2];
    return intercept ? [between(times(ends, optimum), 0.5), 0] : optimum.map((value) => value / 2);
  },

  // Each row's residual stands on the line. With a second column, the rows move to make that so.
  residuals() {
    const { across, columns, residuals, optimum, figure } = data.rows;
    const [[left, right], heights] = [figure.layout.xaxis.range, own.heights()];
    const feet = across.map((x) => between(heights, (x - left) / (right - left)));
    const error = minus(optimum, own.raw());
    return { feet, tops: feet.map((foot, row) => foot + residuals[row] + dot(columns[row], error)) };
  },

  moveTo(raw) {
    if (!raw.every(Number.isFinite)) return;
    state.guess = raw;
    return show();
  },

  setCoef: (coef) => own.moveTo(solved(scaling().fromRaw, coef)),

  // With an intercept and a slope, the other handle stays. Otherwise the first coefficient moves.
  lift(grip, height) {
    const [first, last] = data.rows.ends;
    const rows = GRIPS.map((share) => first.map((value, j) => between([value, last[j]], share)));
    const rises = [0, 0].with(grip, height - between(own.heights(), GRIPS[grip]));
    const isFree = data.rows.intercept && first.length === 2;
    const change = isFree ? solved(rows, rises) : [rises[grip] / rows[grip][0], 0];
    return own.moveTo(own.raw().map((value, j) => value + change[j]));
  },

  placeHandles() {
    const [span, coef] = [data.rows.figure.layout.xaxis.range, own.coef()];
    GRIPS.forEach((share, grip) =>
      placeHandle(`grip-${grip}`, "rows", [between(span, share), between(own.heights(), share)]),
    );
    placeHandle("grip-point", "landscape", [coef[0], coef[1] ?? mseAt(coef)]);
  },
};

// Plotly has no public way between pixels and values.
const axesOf = (id) => ["xaxis", "yaxis"].map((axis) => element(id)._fullLayout?.[axis]);

// A handle that is off the plot waits at its edge, and looks it.
function placeHandle(id, plot, point) {
  const [handle, axes] = [element(id), axesOf(plot)];
  handle.hidden = !own.isShown() || !axes[0];
  if (handle.hidden) return;
  const [left, top] = axes.map((axis, j) => axis._offset + clamp(axis.l2p(point[j]), [0, axis._length]));
  handle.classList.toggle("outside", !isInside(point, axes.map((axis) => axis.range)));
  Object.assign(handle.style, { left: `${left}px`, top: `${top}px` });
}

function onDrag(id, plot, action) {
  const handle = element(id);
  handle.addEventListener("pointerdown", (event) => handle.setPointerCapture(event.pointerId));
  handle.addEventListener("pointermove", (event) => {
    if (!handle.hasPointerCapture(event.pointerId)) return;
    const frame = element(plot).getBoundingClientRect();
    const pixels = [event.clientX - frame.left, event.clientY - frame.top];
    action(axesOf(plot).map((axis, j) => axis.p2l(clamp(pixels[j] - axis._offset, [0, axis._length]))));
  });
}

function listenToHandles() {
  GRIPS.forEach((_, grip) => onDrag(`grip-${grip}`, "rows", ([, height]) => own.lift(grip, height)));
  onDrag("grip-point", "landscape", (point) => own.setCoef(point.slice(0, scaling().names.length)));
}
