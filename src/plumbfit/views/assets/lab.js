// The controls and the table. The runs were recorded beforehand: nothing here fits anything.

const FRAME_MILLISECONDS = 60;

const element = (id) => document.getElementById(id);
const state = { epoch: Infinity, playing: false, guess: null, isTabbing: false };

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

// Showing

function fillRow(key, values, remark = "") {
  const row = element(`row-${key}`);
  row.querySelectorAll("td").forEach((cell, index) => {
    const field = cell.querySelector("input");
    if (!field) cell.textContent = values ? format(values[index]) : "";
    else if (field !== document.activeElement) field.value = values ? +values[index].toPrecision(5) : "";
  });
  row.querySelector("em")?.replaceChildren(remark);
  row.dataset.verdict = remark;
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
  element("epoch").textContent = element("time").ariaValueText = format(epochs[now], 3);
  element("rate-value").textContent = element("rate").ariaValueText = rate;
  element("play").textContent = state.playing ? "Pause" : "Play";
  element("landscape-caption").dataset.scaling = scalingName();
  placeLimit("gd", "gradient descent limit");
  placeLimit("sgd", "SGD safe limit");
}

function showTable(runs) {
  document.querySelectorAll(".term").forEach((cell, j) => (cell.textContent = scaling().names[j]));
  for (const solver of data.solvers) fillRow(solver.key, null);
  for (const run of runs) fillRow(run.key, [run.mse[run.now], ...run.coef[run.now]], run.verdict);
  fillRow("own", own.isShown() ? [mseAt(own.coef()), ...own.coef()] : null);
  fillRow("target", [scaling().target.mse, ...scaling().target.coef]);
  element("own-mse").textContent = own.isShown() ? `MSE ${format(mseAt(own.coef()))}` : "";
  element("scaling-note").textContent = scaling().note;
  const why = [...new Set(runs.map((run) => run.why).filter(Boolean))].join(" ");
  if (element("why").textContent !== why) element("why").textContent = why; // it is read aloud
}

function show() {
  const runs = shownRuns().map((run) => ({ ...run, now: lastUpTo(run.epoch) }));
  showControls();
  showTable(runs);
  return drawPanels(runs);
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
    [...document.querySelectorAll("[type=checkbox]")].map((box, index) => [index + 1, () => box.click()]),
  ),
};

// The keys that a control needs for itself, when it was reached with Tab and not by a click.
const OWN_KEYS = {
  button: [" "],
  checkbox: [" "],
  radio: [" ", "ArrowLeft", "ArrowRight"],
  range: ["ArrowLeft", "ArrowRight", "Home"],
};

document.addEventListener("pointerdown", () => (state.isTabbing = false));
document.addEventListener("keydown", (event) => {
  state.isTabbing ||= event.key === "Tab";
  const { key, target } = event;
  const action = KEYS[key] ?? KEYS[key.toLowerCase()];
  const isOwn = target.type === "number" || (state.isTabbing && OWN_KEYS[target.type]?.includes(key));
  if (!action || isOwn || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  if (!state.isTabbing) target.blur(); // or it would still act when Space is let go
  action();
});
document.addEventListener("input", ({ target }) => {
  if (target.id === "time") return pauseAt(target.valueAsNumber);
  if (target.type !== "number") return show();
  element("show-own").checked = true;
  return own.setCoef(own.coef().with(target.dataset.term, target.valueAsNumber));
});
listenToHandles();
for (const [id, action] of Object.entries(ACTIONS)) element(id).addEventListener("click", action);

Object.assign(element("rate"), { max: scaling().rates.length - 1, value: scaling().firstRate });
show().then(() => (document.body.dataset.ready = "true"));
