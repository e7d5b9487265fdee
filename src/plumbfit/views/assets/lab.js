// Plays runs that were recorded beforehand. Nothing here fits anything.

const FRAME_MILLISECONDS = 60;

const element = (id) => document.getElementById(id);
const state = { epoch: Infinity, playing: false };

const scalingName = () => element("controls").elements.scaling.value;
const scaling = () => data.scalings[scalingName()];

function shownRuns() {
  const runs = { ...scaling().descents[element("rate").value], ...scaling().searches };
  return data.solvers
    .filter((solver) => element(`show-${solver.key}`).checked)
    .map((solver) => ({ ...solver, ...runs[solver.key] }));
}

// The epochs at which something that is shown moves.
function moments() {
  const epochs = shownRuns().flatMap((run) => [
    ...run.epoch,
    ...(run.tried?.x.map((_, index) => index + 1) ?? []),
  ]);
  return [...new Set([0, ...epochs])].sort((a, b) => a - b);
}

const lastUpTo = (epochs) => epochs.findLastIndex((epoch) => epoch <= state.epoch);

function format(value, digits = 5) {
  const size = Math.abs(value);
  const text =
    size && (size < 1e-3 || size >= 1e7)
      ? value.toExponential(digits - 1)
      : String(Number(value.toPrecision(digits)));
  return text.replaceAll("-", "−");
}

// Drawing

const isNoisy = (run) => run.key !== "gd" && !run.tried;

function trail(run, x, y, line = {}) {
  const dot = run.key === "gd" ? 5 : 0;
  return {
    x,
    y,
    name: run.name,
    mode: "lines+markers",
    line: { color: run.colour + (isNoisy(run) ? "99" : ""), width: isNoisy(run) ? 1.2 : 2, ...line },
    marker: {
      color: run.colour,
      symbol: run.symbol,
      size: x.map((_, index) => (index === x.length - 1 ? 12 : dot)),
      opacity: 1,
      line: { width: 0.5, color: "white" },
    },
  };
}

function onData(run, now) {
  const line = { color: run.colour, width: 3 };
  return [{ x: scaling().span, y: run.line[now], name: run.name, mode: "lines", line }];
}

function onLandscape(run, now) {
  const first = run.tried ? now : 0; // a search has no path, only its best point so far
  const coef = run.coef.slice(first, now + 1);
  const y = coef.map((point, index) => point[1] ?? run.mse[first + index]);
  const path = trail(run, coef.map((point) => point[0]), y);
  if (isNoisy(run) && coef[0].length === 1) {
    // On a parabola, a line for each jump would fill the bowl.
    path.mode = "markers";
    path.marker.size = path.marker.size.map((size) => size || 5);
  }
  if (!run.tried) return [path];
  const sofar = (values) => values.slice(0, Math.min(state.epoch, values.length));
  const marker = { color: run.colour, symbol: run.symbol, size: 6, opacity: 0.7 };
  return [{ x: sofar(run.tried.x), y: sofar(run.tried.y), name: run.name, mode: "markers", marker }, path];
}

function onCurves(run, now) {
  const [x, y] = [run.epoch.slice(0, now + 1), run.excess.slice(0, now + 1)];
  if (!run.tried) return [trail(run, x, y)];
  const latest = Math.min(Math.floor(state.epoch), run.epoch.at(-1));
  return [trail(run, [...x, latest], [...y, y.at(-1)], { shape: "hv" })];
}

function drawPanel(id, figure, tracesOf) {
  // SGD's tangle goes behind the other runs, and the target in front of them.
  const runs = shownRuns().sort((a, b) => isNoisy(b) - isNoisy(a));
  const traces = runs.flatMap((run) => tracesOf(run, lastUpTo(run.epoch)));
  const all = [...figure.data.slice(0, 1), ...traces, ...figure.data.slice(1)];
  // A zoom lasts until the axes change their meaning.
  const layout = { ...structuredClone(figure.layout), showlegend: false, uirevision: scalingName() };
  return draw(element(id), all, layout);
}

function fillRow(key, values, remark = "") {
  const row = element(`row-${key}`);
  row.querySelectorAll("td").forEach((cell, index) => {
    cell.textContent = values ? format(values[index]) : "";
  });
  row.querySelector("em")?.replaceChildren(remark);
}

function placeLimit(key, words) {
  const { rate, share } = scaling().limits[key];
  const mark = element(`limit-${key}`);
  mark.textContent = `${words} ${format(rate, 3)}`;
  mark.style.left = `${100 * share}%`;
  mark.className = share > 0.5 ? "leftward" : "rightward";
}

function showControls() {
  const epochs = moments();
  const rate = format(scaling().rates[element("rate").value], 3);
  const now = lastUpTo(epochs);
  Object.assign(element("time"), { max: epochs.length - 1, value: now });
  element("epoch").textContent = element("time").ariaValueText = format(epochs[now], 4);
  element("rate-value").textContent = element("rate").ariaValueText = rate;
  element("play").textContent = state.playing ? "Pause" : "Play";
  element("landscape-caption").dataset.scaling = scalingName();
  placeLimit("gd", "gradient descent limit");
  placeLimit("sgd", "SGD safe limit");
}

async function show() {
  showControls();
  for (const solver of data.solvers) fillRow(solver.key, null);
  for (const run of shownRuns()) {
    const now = lastUpTo(run.epoch);
    fillRow(run.key, [run.mse[now], ...run.coef[now]], run.diverged ? "diverges" : "");
  }
  fillRow("target", [scaling().target.mse, ...scaling().target.coef]);
  await Promise.all([
    drawPanel("rows", data.rows, onData),
    drawPanel("landscape", scaling().landscape, onLandscape),
    drawPanel("curves", scaling().curves, onCurves),
  ]);
}

// Controls

// The end is Infinity, so that it stays the end when another run is longer.
function goTo(index) {
  const epochs = moments();
  state.epoch = index < epochs.length - 1 ? epochs[Math.max(index, 0)] : Infinity;
  state.playing &&= state.epoch < Infinity;
  return show();
}

function pauseAt(index) {
  state.playing = false;
  return goTo(index);
}

function step() {
  const next = lastUpTo(moments()) + 1;
  return pauseAt(next < moments().length ? next : 0);
}

async function playFrom(index) {
  const turn = (state.turn = Symbol());
  for (let next = index; state.playing && state.turn === turn; next = lastUpTo(moments()) + 1) {
    const frame = new Promise((resolve) => setTimeout(resolve, FRAME_MILLISECONDS));
    await Promise.all([goTo(next), frame]);
  }
}

function togglePlay() {
  state.playing = !state.playing;
  if (!state.playing) return show();
  return playFrom(state.epoch === Infinity ? 0 : lastUpTo(moments()) + 1);
}

function nudgeRate(change) {
  element("rate").valueAsNumber += change;
  return show();
}

const ACTIONS = {
  play: togglePlay,
  step,
  back: () => pauseAt(lastUpTo(moments()) - 1),
  reset: () => pauseAt(0),
};

const KEYS = {
  " ": ACTIONS.play,
  ArrowRight: ACTIONS.step,
  ArrowLeft: ACTIONS.back,
  Home: ACTIONS.reset,
  "+": () => nudgeRate(1),
  "=": () => nudgeRate(1),
  "-": () => nudgeRate(-1),
  s: () => document.querySelector("[name=scaling]:not(:checked)").click(),
  ...Object.fromEntries(
    data.solvers.map((solver, index) => [index + 1, () => element(`show-${solver.key}`).click()]),
  ),
};

// The keys that a focused control needs for itself.
const OWN_KEYS = {
  button: [" "],
  checkbox: [" "],
  radio: [" ", "ArrowLeft", "ArrowRight"],
  range: ["ArrowLeft", "ArrowRight", "Home"],
};

document.addEventListener("keydown", (event) => {
  const action = KEYS[event.key] ?? KEYS[event.key.toLowerCase()];
  const taken = event.ctrlKey || event.metaKey || event.altKey;
  if (!action || taken || OWN_KEYS[event.target.type]?.includes(event.key)) return;
  event.preventDefault();
  action();
});
document.addEventListener("input", ({ target }) =>
  target.id === "time" ? pauseAt(target.valueAsNumber) : show(),
);
for (const [id, action] of Object.entries(ACTIONS)) element(id).addEventListener("click", action);

Object.assign(element("rate"), { max: scaling().rates.length - 1, value: scaling().firstRate });
show().then(() => (document.body.dataset.ready = "true"));
