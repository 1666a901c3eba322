// A row for each rank. The view is a range of time and a range of ranks.

const [LEFT, RIGHT, TOP] = [62, 84, 24];
const TALLEST_ROW = 44;
const HEIGHT = 520;
const LABELLED_ROW = 16;
const MOST_MESSAGES = 600;
const SHORTEST_VIEW = 2e-7;

class Timeline {
  constructor(section, { span, lanes, messages, regions, sites, hosts }) {
    Object.assign(this, { span, lanes, messages, regions, sites, hosts });
    this.canvas = section.querySelector("canvas");
    this.status = section.querySelector("output");
    this.height = Math.min(lanes.length * TALLEST_ROW, HEIGHT);
    this.height = Math.max(this.height - (this.height % lanes.length), lanes.length);
    this.showAll();
    this.listen(section);
    showTips(this.canvas, (point) => this.describe(point));
  }

  // The view

  get width() {
    return Math.max(this.canvas.clientWidth - LEFT - RIGHT, 1);
  }

  get rowHeight() {
    return this.height / (this.last - this.first + 1);
  }

  x(time) {
    return LEFT + ((time - this.start) / (this.end - this.start)) * this.width;
  }

  y(rank) {
    return TOP + (rank - this.first) * this.rowHeight;
  }

  timeAt(x) {
    return this.start + clamp((x - LEFT) / this.width, 0, 1) * (this.end - this.start);
  }

  rankAt(y) {
    return clamp(this.first + Math.floor((y - TOP) / this.rowHeight), this.first, this.last);
  }

  show(start, end, first = this.first, last = this.last) {
    const length = clamp(end - start, SHORTEST_VIEW, this.span.end - this.span.start);
    this.start = clamp(start, this.span.start, this.span.end - length);
    this.end = this.start + length;
    this.first = clamp(first, 0, this.lanes.length - 1 - (last - first));
    this.last = this.first + last - first;
    this.frame ??= requestAnimationFrame(() => this.draw());
  }

  showAll(start = this.span.start, end = this.span.end) {
    this.show(start, end, 0, this.lanes.length - 1);
  }

  zoom(factor, about = (this.start + this.end) / 2) {
    this.show(about - (about - this.start) * factor, about + (this.end - about) * factor);
  }

  move(right, down) {
    const time = right * (this.end - this.start);
    this.show(this.start + time, this.end + time, this.first + down, this.last + down);
  }

  // The user

  listen(section) {
    const { canvas } = this;
    for (const button of section.querySelectorAll("[data-zoom]")) {
      button.addEventListener("click", () => this.zoom(Number(button.dataset.zoom)));
    }
    section.querySelector("#whole").addEventListener("click", () => this.showAll());
    canvas.addEventListener("dblclick", () => this.showAll());
    canvas.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    canvas.addEventListener("keydown", (event) => this.key(event));
    canvas.addEventListener("pointerdown", (event) => {
      canvas.setPointerCapture(event.pointerId);
      this.drag = { from: pointer(event), to: pointer(event), moves: event.shiftKey };
    });
    canvas.addEventListener("pointermove", (event) => this.drag && this.dragTo(pointer(event)));
    canvas.addEventListener("pointerup", () => this.drag && this.drop());
    canvas.addEventListener("pointercancel", () => (this.drag = null));
    addEventListener("resize", () => this.move(0, 0));
  }

  // A plain turn of the wheel is left to scroll the page. A pinch arrives with Ctrl.
  wheel(event) {
    if (event.ctrlKey || event.metaKey) {
      this.zoom(1.01 ** clamp(event.deltaY, -40, 40), this.timeAt(pointer(event).x));
    } else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
      this.move(event.deltaX / this.width, 0);
    } else {
      return;
    }
    event.preventDefault();
  }

  key(event) {
    const rows = Math.ceil((this.last - this.first + 1) / 5);
    const action = {
      ArrowLeft: () => this.move(-0.2, 0),
      ArrowRight: () => this.move(0.2, 0),
      ArrowUp: () => this.move(0, -rows),
      ArrowDown: () => this.move(0, rows),
      "+": () => this.zoom(0.5),
      "-": () => this.zoom(2),
      Escape: () => this.showAll(),
    }[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }

  dragTo(point) {
    const { to, moves } = this.drag;
    this.drag.to = point;
    if (moves) this.move((to.x - point.x) / this.width, this.rankAt(to.y) - this.rankAt(point.y));
    else this.move(0, 0);
  }

  // The box being dragged. It takes in all rows unless they are thin, and it crosses some.
  get box() {
    const { from, to, moves } = this.drag ?? { moves: true };
    if (moves || Math.abs(to.x - from.x) < 4) return null;
    const [start, end] = [from.x, to.x].sort((a, b) => a - b).map((x) => this.timeAt(x));
    const [first, last] = [from.y, to.y].sort((a, b) => a - b).map((y) => this.rankAt(y));
    const picksRows = this.rowHeight < LABELLED_ROW && Math.abs(to.y - from.y) > 12;
    return picksRows ? [start, end, first, last] : [start, end, this.first, this.last];
  }

  drop() {
    const { box } = this;
    this.drag = null;
    if (box) this.show(...box);
  }

  describe({ x, y }) {
    if (x < LEFT || x > LEFT + this.width || y < TOP) return null;
    const [rank, time] = [this.rankAt(y), this.timeAt(x)];
    const lane = this.lanes[rank];
    if (!lane) return [`No records of rank ${rank}`];
    const inside = this.regionsOf(rank, time, time).map((i) => this.sites[this.regions.site[i]][0]);
    const where = [`rank ${rank} on ${this.hosts[rank]}`, inside.length && `in ${inside.join(" > ")}`];
    const judged = this.span.at(time);
    if (this.span.at(this.timeAt(x + 1)) === this.span.at(this.timeAt(x - 1))) return ["Not on record"];
    const row = lane.rowAt(judged);
    const lasts = (from, to) => duration(this.span.moment(to) - this.span.moment(from));
    const [name, place] = this.sites[lane.site[row]] ?? [];
    if (judged < lane.start[row]) {
      const length = lasts(lane.end[row - 1] ?? 0, Math.min(lane.start[row], this.span.at(Infinity)));
      return [`Computing for ${length}`, name && `on the way to ${place}`, ...where];
    }
    const whom = lane.awaited[row] < 0 ? "another rank" : `rank ${lane.awaited[row]}`;
    return [
      `${name} at ${place}`,
      lasts(lane.start[row], lane.end[row]) + (lane.bytes[row] ? `, ${volume(lane.bytes[row])}` : ""),
      lane.released[row] > lane.start[row] &&
        `waits ${lasts(lane.start[row], lane.released[row])} for ${whom}`,
      ...where,
    ];
  }

  // The indices of a rank's regions that touch a range of time, outer ones first.
  regionsOf(rank, start, end) {
    const { regions } = this;
    const [from, to] = [firstAbove(regions.rank, rank - 1), firstAbove(regions.rank, rank)];
    const found = [];
    for (let i = from; i < to && regions.start[i] <= end; i++) {
      if (regions.end[i] >= start) found.push(i);
    }
    return found;
  }

  // Drawing

  draw() {
    this.frame = null;
    const context = freshContext(this.canvas, TOP + this.height);
    this.drawAxis(context);
    this.drawStates(context);
    this.drawMargins(context);
    context.beginPath();
    context.rect(LEFT, TOP, this.width, this.height);
    context.clip();
    for (let rank = this.first; rank <= this.last && this.rowHeight >= LABELLED_ROW; rank++) {
      this.drawRegions(context, rank);
      if (this.lanes[rank]) this.drawNames(context, rank);
    }
    const messages = this.drawMessages(context);
    const { box } = this;
    if (box) {
      const [x, y] = [this.x(box[0]), this.y(box[2])];
      context.fillStyle = `${colour.ink}33`;
      context.fillRect(x, y, this.x(box[1]) - x, this.y(box[3] + 1) - y);
    }
    const hint = messages > MOST_MESSAGES ? " (zoom in to see them)" : "";
    this.status.textContent = `${duration(this.end - this.start)} of ranks ${this.first}-${this.last}` +
      `, with ${counted(messages, "message")}${hint}`;
  }

  drawAxis(context) {
    const step = roundStep(((this.end - this.start) * 110) / this.width);
    const origin = this.span.start;
    const [unit, scale] = timeUnit(this.end - origin);
    const digits = Math.max(0, Math.ceil(-Math.log10(step / scale) - 1e-9));
    for (let tick = Math.ceil((this.start - origin) / step); origin + tick * step <= this.end; tick++) {
      const x = Math.round(this.x(origin + tick * step));
      const text = `${((tick * step) / scale).toFixed(digits)} ${unit}`;
      if (x < LEFT + this.width - 24) label(context, text, x, 9, "center");
      context.fillRect(x, TOP - 6, 1, 4);
    }
  }

  drawStates(context) {
    const columns = Math.ceil(this.width * devicePixelRatio);
    const edges = Float64Array.from({ length: columns + 1 }, (_, x) =>
      this.span.at(this.start + (x / columns) * (this.end - this.start)));
    const image = new ImageData(columns, this.last - this.first + 1);
    for (let rank = this.first; rank <= this.last; rank++) {
      this.lanes[rank]?.paint(image.data, 4 * columns * (rank - this.first), edges);
    }
    context.fillStyle = colour.page;
    context.fillRect(LEFT, TOP, this.width, this.height);
    stretch(context, image, LEFT, TOP, this.width, this.height);
  }

  // On the left the ranks' numbers; on the right, how each spends the time in view.
  drawMargins(context) {
    const [from, to] = [this.span.at(this.start), this.span.at(this.end)];
    const every = Math.max(1, roundStep(18 / this.rowHeight));
    const [left, width] = [LEFT + this.width + 14, RIGHT - 14];
    const gap = this.rowHeight >= LABELLED_ROW ? 4 : Number(this.rowHeight >= 6);
    label(context, "in sum", left + width / 2, 9, "center");
    for (let rank = this.first; rank <= this.last; rank++) {
      const [lane, y] = [this.lanes[rank], this.y(rank)];
      const middle = Math.min(y + this.rowHeight / 2, TOP + this.height - 6);
      if (rank % every === 0) label(context, `rank ${rank}`, LEFT - 8, middle, "right");
      if (lane && to > from) {
        const waiting = (lane.waitedBy(to) - lane.waitedBy(from)) / (to - from);
        const working = (lane.workedBy(to) - lane.workedBy(from)) / (to - from);
        for (const [name, share] of [["waiting", 1], ["working", 1 - waiting], ["computing", 1 - waiting - working]]) {
          context.fillStyle = colour[name];
          context.fillRect(left, y, share * width, this.rowHeight);
        }
      }
      context.clearRect(LEFT, Math.round(y + this.rowHeight - gap), this.width + RIGHT, gap);
    }
  }

  drawRegions(context, rank) {
    const open = [];
    for (const i of this.regionsOf(rank, this.start, this.end)) {
      while (open.at(-1) <= this.regions.start[i]) open.pop();
      const left = Math.max(this.x(this.regions.start[i]), LEFT);
      const width = Math.min(this.x(this.regions.end[i]), LEFT + this.width) - left;
      const top = this.y(rank) + 3 * open.length;
      open.push(this.regions.end[i]);
      if (width < 4 || open.length > 2) continue;
      context.fillStyle = colour.region;
      context.fillRect(left + 1, top, width - 2, 2);
      const [name] = this.sites[this.regions.site[i]];
      if (open.length === 1 && this.rowHeight > 36 && context.measureText(name).width < width - 8) {
        label(context, name, left + 4, top + 12, "left", colour.ink);
      }
    }
  }

  // A call wide enough for its name lies under one of every 32 pixels, so only those are tried.
  drawNames(context, rank) {
    const lane = this.lanes[rank];
    const edge = (judged) => clamp(this.x(this.span.moment(judged)), LEFT, LEFT + this.width);
    const y = this.y(rank) + this.rowHeight / 2 + (this.regions.rank.length && this.rowHeight > 36 ? 6 : -2);
    for (let x = LEFT, done = -1; x < LEFT + this.width; x += 32) {
      const row = lane.rowAt(this.span.at(this.timeAt(x)));
      if (row === done || row === lane.count) continue;
      done = row;
      const [start, released, end] = [lane.start[row], lane.released[row], lane.end[row]].map(edge);
      const waits = released - start > end - released;
      const [left, right] = waits ? [start, released] : [released, end];
      const [name, place] = this.sites[lane.site[row]];
      const fits = (text) => context.measureText(text).width < right - left - 6;
      const text = [`${name} at ${place}`, name].find(fits);
      if (text) label(context, text, (left + right) / 2, y, "center", waits ? colour.ink : colour.card);
    }
  }

  // Returns how many messages are in view. Too many would only hide the rows, so none is drawn.
  drawMessages(context) {
    const { start, end, source, dest, internal } = this.messages;
    const { first, last } = this;
    const shown = [];
    let count = 0;
    for (let i = 0, sent = firstAbove(start, this.end); i < sent; i++) {
      if (end[i] < this.start) continue;
      const isSeen = (source[i] >= first && source[i] <= last) || (dest[i] >= first && dest[i] <= last);
      if (isSeen && ++count <= MOST_MESSAGES) shown.push(i);
    }
    for (const i of count <= MOST_MESSAGES ? shown : []) {
      const from = [this.x(start[i]), this.y(source[i] + 0.5) - 2];
      const to = [this.x(end[i]), this.y(dest[i] + 0.5) - 2];
      const angle = Math.atan2(to[1] - from[1], to[0] - from[0]);
      const barb = (turn) => [to[0] - 6 * Math.cos(angle + turn), to[1] - 6 * Math.sin(angle + turn)];
      context.strokeStyle = context.fillStyle = colour.ink + (internal[i] ? "55" : "aa");
      context.beginPath();
      for (const point of [from, to]) context.lineTo(...point);
      context.stroke();
      context.beginPath();
      for (const point of [to, barb(0.45), barb(-0.45)]) context.lineTo(...point);
      context.fill();
    }
    return count;
  }
}
