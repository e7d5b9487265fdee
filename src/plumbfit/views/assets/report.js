const drawings = [...document.querySelectorAll(".plot")].map((plot, index) => {
  const { height, ...layout } = data[index].layout;
  if (height) plot.style.height = `${height / 16}rem`;
  return draw(plot, data[index].data, layout);
});
Promise.all(drawings).then(() => (document.body.dataset.ready = "true"));
