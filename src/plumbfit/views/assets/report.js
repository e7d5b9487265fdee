const TOOLBAR = 32; // pixels above a plot, so that the toolbar covers none of it
const NARROW = 450; // pixels, under which the usual tick labels would crowd

const drawings = [...document.querySelectorAll(".plot")].map((plot, index) => {
  const { height, ...layout } = data[index].layout;
  if (height) plot.style.height = `${(height + TOOLBAR) / 16}rem`;
  layout.margin = { ...layout.margin, t: TOOLBAR };
  if (plot.clientWidth < NARROW) layout.xaxis = { tickfont: { size: 11 }, ...layout.xaxis };
  const show = () => draw(plot, data[index].data, layout);
  // A plot that is folded away has no size to be drawn at.
  const fold = plot.closest("details");
  return fold ? fold.addEventListener("toggle", () => fold.open && show()) : show();
});
Promise.all(drawings).then(() => (document.body.dataset.ready = "true"));
