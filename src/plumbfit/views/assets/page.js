"use strict";

const data = JSON.parse(document.getElementById("data").textContent);

const CONFIG = {
  responsive: true,
  displaylogo: false,
  modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]],
};

// A finger on a plot should scroll the page, not zoom the plot.
const TOUCH = matchMedia("(pointer: coarse)").matches ? { dragmode: false } : {};

async function draw(plot, traces, layout) {
  const isNew = !plot.data;
  // Plotly's text follows the page's, which grows on a projector.
  const size = 0.8125 * parseFloat(getComputedStyle(document.documentElement).fontSize);
  await Plotly.react(plot, traces, { ...layout, ...TOUCH, font: { size } }, CONFIG);
  if (isNew) {
    makeScalable(plot);
    plot.on("plotly_afterplot", () => makeScalable(plot));
  }
}

// Lets the print style sheet fit a plot to the paper.
function makeScalable(plot) {
  for (const svg of plot.querySelectorAll(".main-svg")) {
    const [width, height] = [svg.getAttribute("width"), svg.getAttribute("height")];
    svg.setAttribute("viewBox", `0 0 ${width} ${height}`);
    plot.style.setProperty("--shape", `${width} / ${height}`);
  }
}
