// What passes between each pair of ranks. In a large job a cell sums a block of ranks.

const MOST_CELLS = 256;
const MARGIN = 44;
const SCALE_WIDTH = 84;
const MEASURES = {
  bytes: { rows: "sender", columns: "receiver", verb: "to", ink: "working", format: volume },
  messages: {
    rows: "sender", columns: "receiver", verb: "to", ink: "working",
    format: (count) => count.toLocaleString("en"),
  },
  internal: { rows: "sender", columns: "receiver", verb: "to", ink: "working", format: volume },
  waiting: {
    rows: "waiting rank", columns: "rank that it waits for", verb: "waiting for", ink: "waiting",
    format: (nanoseconds) => duration(nanoseconds / 1e9),
  },
};

class Matrix {
  constructor(section, tables, ranks) {
    Object.assign(this, { tables, ranks });
    this.canvas = section.querySelector("canvas");
    this.status = section.querySelector("output");
    this.buttons = [...section.querySelectorAll("button")];
    this.block = Math.ceil(ranks / MOST_CELLS);
    this.cells = Math.ceil(ranks / this.block);
    for (const button of this.buttons) {
      button.hidden = !(button.value in tables);
      button.addEventListener("click", () => this.choose(button));
    }
    const first = this.buttons.find((button) => !button.hidden);
    this.canvas.hidden = !first;
    this.status.textContent = "No rank sent to another, or waited for one.";
    if (!first) return;
    this.choose(first);
    showTips(this.canvas, (point) => this.describe(point));
    addEventListener("resize", () => this.draw());
  }

  get side() {
    return clamp(this.canvas.clientWidth - MARGIN - SCALE_WIDTH, 1, Math.min(96 * this.cells, 512));
  }

  choose(chosen) {
    for (const button of this.buttons) button.setAttribute("aria-pressed", button === chosen);
    const { row, column, value } = this.tables[chosen.value];
    const cell = (rank) => Math.floor(rank / this.block);
    this.measure = MEASURES[chosen.value];
    this.values = new Float64Array(this.cells ** 2);
    value.forEach((amount, i) => (this.values[cell(row[i]) * this.cells + cell(column[i])] += amount));
    this.most = this.values.reduce((most, amount) => Math.max(most, amount));
    const total = this.measure.format(value.reduce((sum, amount) => sum + amount));
    const hint = chosen.value === "waiting" || "internal" in this.tables
      ? "" : " Collectives are left out; --trace-internals records their messages.";
    this.status.textContent = `${total} in all.${hint}`;
    this.draw();
  }

  // The root keeps small cells in sight beside large ones.
  depth(amount) {
    return amount && 0.08 + 0.92 * Math.sqrt(amount / this.most);
  }

  draw() {
    const { side, cells, measure } = this;
    const context = freshContext(this.canvas, MARGIN + side);
    const [image, ink] = [new ImageData(cells, cells), channels(colour[measure.ink])];
    this.values.forEach((amount, i) => image.data.set([...ink, 255 * this.depth(amount)], 4 * i));
    context.fillStyle = colour.page;
    context.fillRect(MARGIN, MARGIN, side, side);
    stretch(context, image, MARGIN, MARGIN, side, side);
    if (side / cells > 12) this.drawCells(context, side / cells);
    this.drawAxes(context);
    this.drawScale(context, MARGIN + side + 12);
  }

  drawCells(context, size) {
    for (let i = 1; i < this.cells; i++) {
      context.clearRect(Math.round(MARGIN + i * size) - 1, MARGIN, 2, this.side);
      context.clearRect(MARGIN, Math.round(MARGIN + i * size) - 1, this.side, 2);
    }
    this.values.forEach((amount, i) => {
      const [x, y] = [i % this.cells, Math.floor(i / this.cells)].map((at) => MARGIN + (at + 0.5) * size);
      const isDark = this.measure.ink === "working" && this.depth(amount) > 0.6;
      if (amount && size > 56) {
        label(context, this.measure.format(amount), x, y, "center", isDark ? colour.card : colour.ink);
      }
    });
  }

  drawAxes(context) {
    const { side, measure } = this;
    const size = side / (this.cells * this.block);
    for (let rank = 0; rank < this.ranks; rank += Math.max(1, roundStep(26 / size))) {
      label(context, rank, MARGIN + (rank + 0.5) * size, MARGIN - 10, "center");
      label(context, rank, MARGIN - 6, MARGIN + (rank + 0.5) * size, "right");
    }
    label(context, measure.columns, MARGIN + side / 2, 12, "center");
    context.save();
    context.rotate(-Math.PI / 2);
    label(context, measure.rows, -MARGIN - side / 2, 7, "center");
    context.restore();
  }

  drawScale(context, x) {
    [1, 0.5, 0.1, 0.01].forEach((part, step) => {
      const y = MARGIN + 22 * step;
      context.globalAlpha = this.depth(part * this.most);
      context.fillStyle = colour[this.measure.ink];
      context.fillRect(x, y, 12, 22);
      context.globalAlpha = 1;
      label(context, this.measure.format(Math.round(part * this.most)), x + 17, y + 11, "left");
    });
  }

  describe({ x, y }) {
    const [row, column] = [y, x].map((at) => Math.floor(((at - MARGIN) / this.side) * this.cells));
    if (Math.min(row, column) < 0 || Math.max(row, column) >= this.cells) return null;
    const name = (cell) => this.block === 1
      ? `rank ${cell}`
      : `ranks ${cell * this.block}-${Math.min((cell + 1) * this.block, this.ranks) - 1}`;
    const amount = this.values[row * this.cells + column];
    return [this.measure.format(amount), `${name(row)} ${this.measure.verb} ${name(column)}`];
  }
}
