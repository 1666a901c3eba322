// What the drawings share: units, colours, canvases and the tip under the pointer.

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const brief = (number) => String(Number(number.toPrecision(number < 1000 ? 3 : 4)));
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function timeUnit(seconds) {
  const units = [["s", 1], ["ms", 1e-3], ["µs", 1e-6]];
  return units.find(([, scale]) => seconds >= scale) ?? ["ns", 1e-9];
}

function duration(seconds) {
  const [unit, scale] = timeUnit(seconds);
  return `${brief(seconds / scale)} ${unit}`;
}

function volume(bytes) {
  const power = clamp(Math.floor(Math.log2(bytes) / 10), 0, 4);
  return `${brief(bytes / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

// The least of 1, 2, 5, 10, 20 and so on that is at least `least`.
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= least);
}

const colour = new Proxy({}, {
  get: (known, name) =>
    (known[name] ??= getComputedStyle(document.body).getPropertyValue(`--${name}`).trim()),
});
const channels = (hex) => [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16));

// Clears a canvas, and returns a context that draws sharply in the page's own pixels.
function freshContext(canvas, height) {
  canvas.style.height = `${height}px`;
  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = `12px ${getComputedStyle(canvas).fontFamily}`;
  context.textBaseline = "middle";
  context.imageSmoothingEnabled = false;
  return context;
}

function label(context, text, x, y, align, ink = colour.faint) {
  context.fillStyle = ink;
  context.textAlign = align;
  context.fillText(text, x, y);
}

function stretch(context, image, x, y, width, height) {
  const source = new OffscreenCanvas(image.width, image.height);
  source.getContext("2d").putImageData(image, 0, 0);
  context.drawImage(source, x, y, width, height);
}

function pointer(event) {
  const box = event.currentTarget.getBoundingClientRect();
  return { x: event.clientX - box.left, y: event.clientY - box.top };
}

// `describe` gives the lines to show for a point of the drawing and the element there, or nothing.
function showTips(canvas, describe) {
  const tip = document.getElementById("tip");
  canvas.addEventListener("pointerleave", () => (tip.hidden = true));
  canvas.addEventListener("pointermove", (event) => {
    const lines = event.buttons ? null : describe(pointer(event), event.target);
    tip.hidden = !lines;
    if (!lines) return;
    tip.textContent = lines.filter(Boolean).join("\n");
    tip.style.left = "0";
    tip.style.left = `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20)}px`;
    tip.style.top = `${Math.min(event.clientY + 16, innerHeight - tip.offsetHeight - 4)}px`;
  });
}
