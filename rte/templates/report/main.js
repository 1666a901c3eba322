// Starts the drawings. The page holds all these files as one module, in the order of page.py.

const drawing = JSON.parse(document.getElementById("drawing").textContent);
const [stays, messages, regions] = await Promise.all(
  [drawing.stays, drawing.messages, drawing.regions].map(unpack));

const timeline = new Timeline(document.getElementById("timeline"), {
  span: new Span(drawing.windows),
  lanes: Lane.all(stays, drawing.rows),
  messages: withIntervals(messages),
  regions: withIntervals(regions),
  sites: drawing.sites,
  hosts: drawing.hosts,
});
for (const button of document.querySelectorAll(".finding button")) {
  button.addEventListener("click", () => {
    timeline.showAll(Number(button.dataset.start), Number(button.dataset.end));
    document.getElementById("timeline").scrollIntoView({ block: "nearest" });
  });
}

if (drawing.flames) {
  new Flames(document.getElementById("functions"), drawing.flames, await unpack(drawing.flames.times));
}

const matrices = {};
for (const [name, table] of Object.entries(drawing.matrices)) matrices[name] = await unpack(table);
new Matrix(document.getElementById("matrix"), matrices, drawing.hosts.length);
