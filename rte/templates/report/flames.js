// Two flame graphs with one layout and scale: each function has the same slot in both, as wide as
// the side that needs more. Names are only ever set as text.

const MOST_LEVELS = 16;
const FLAME_ROW = 22;
const NARROWEST_NAMED = 0.025; // of the graph's width

function element(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

class Flames {
  constructor(section, { nodes, late, lateName }, times) {
    this.section = section;
    this.times = times;
    this.nodes = nodes.map(([name, place, parent], index) => (
      { name, place, index, parent, children: [], isCall: index > 0 && !place }));
    for (const node of this.nodes.slice(1)) this.nodes[node.parent].children.push(node);
    this.ranks = [...new Set(times.rank)].sort((a, b) => a - b);
    this.late = late.filter((rank) => this.ranks.includes(rank));
    this.panels = [...section.querySelectorAll(".flame")];
    this.selects = [...section.querySelectorAll("select")];

    const singles = this.ranks.map((rank) => new Option(`rank ${rank}`, rank));
    if (this.late.length) this.selects[0].add(new Option(lateName, "late"));
    this.selects[1].add(new Option("the other ranks", "others"));
    for (const select of this.selects) {
      select.add(new Option("all ranks", "all"));
      for (const option of singles) select.add(option.cloneNode(true));
      select.addEventListener("change", () => this.draw());
    }
    this.selects[1].closest("label").hidden = this.ranks.length < 2;
    for (const panel of this.panels) showTips(panel, (_, target) => this.describe(target));
    this.zoom(this.trunk());
  }

  // The last of the frames that all the time passes through: those above it tell nothing.
  trunk() {
    const time = this.means(this.ranks);
    const holdsAll = (node) => node.children.length && time[node.index] >= 0.98 * time[0];
    let node = this.nodes[0];
    while (node.children.some(holdsAll)) node = node.children.find(holdsAll);
    return node;
  }

  means(ranks) {
    const chosen = new Set(ranks), means = new Float64Array(this.nodes.length);
    const { node, rank, value } = this.times;
    for (let i = 0; i < node.length; i++) {
      if (chosen.has(rank[i])) means[node[i]] += value[i] / 1e9 / chosen.size;
    }
    return means;
  }

  chosenRanks() {
    const named = (value) => ({ late: this.late, all: this.ranks })[value] ?? [Number(value)];
    const [first, second] = this.selects.map((select) => select.value);
    const shown = new Set(named(first)), others = this.ranks.filter((rank) => !shown.has(rank));
    return [[...shown], second === "others" ? others : named(second)];
  }

  zoom(node) {
    this.top = node;
    this.draw();
  }

  draw() {
    this.groups = this.chosenRanks();
    this.sides = this.groups.map((ranks) => this.means(ranks));
    const slots = new Float64Array(this.nodes.length);
    for (const { index, children } of this.nodes.toReversed()) {
      const below = children.reduce((sum, child) => sum + slots[child.index], 0);
      const own = this.sides.map((time) =>
        children.reduce((rest, child) => rest - time[child.index], time[index]));
      slots[index] = below + Math.max(0, ...own);
    }
    const whole = slots[this.top.index] || 1, placed = [];
    const place = (node, left, level) => {
      if (slots[node.index] < whole / 600 || level === MOST_LEVELS) return;
      placed.push({ node, level, left: left / whole, width: slots[node.index] / whole });
      for (const child of node.children) {
        place(child, left, level + 1);
        left += slots[child.index];
      }
    };
    place(this.top, 0, 0);
    const levels = Math.max(0, ...placed.map(({ level }) => level)) + 1;
    this.panels.forEach((panel, side) => {
      panel.hidden = !this.groups[side].length;
      panel.style.height = `${levels * FLAME_ROW}px`;
      panel.replaceChildren(...placed.map((each) => this.frame(each, side, slots[each.node.index])));
    });
    this.drawPath();
  }

  frame({ node, level, left, width }, side, slot) {
    const time = this.sides[side][node.index];
    const frame = element("button", time ? "frame" : "frame absent");
    frame.dataset.node = node.index;
    Object.assign(frame.style, {
      left: `${100 * left}%`, width: `${100 * width}%`, top: `${level * FLAME_ROW}px`,
    });
    const computing = this.computing(node, side);
    const common = this.groups[1].length ? Math.min(computing, this.computing(node, 1 - side)) : computing;
    const parts = { computing: common, extra: computing - common, "in-mpi": time - computing };
    for (const [kind, length] of Object.entries(parts)) {
      frame.appendChild(element("i", kind)).style.width = `${100 * length / slot}%`;
    }
    frame.ariaLabel = node.name;
    frame.appendChild(element("span", width < NARROWEST_NAMED ? "unnamed" : "", node.name))
      .appendChild(element("small", "", time ? duration(time) : ""));
    frame.addEventListener("click", () => this.zoom(node));
    return frame;
  }

  computing(node, side) {
    const time = this.sides[side];
    const inMpi = (each) => (each.isCall ? time[each.index]
      : each.children.reduce((sum, child) => sum + inMpi(child), 0));
    return time[node.index] - inMpi(node);
  }

  drawPath() {
    const steps = [];
    for (let node = this.nodes[this.top.parent]; node; node = this.nodes[node.parent]) {
      const step = element("button", "", node.name);
      step.addEventListener("click", () => this.zoom(node));
      steps.unshift(step);
    }
    this.section.querySelector("nav").replaceChildren(...steps);
  }

  describe(target) {
    const node = this.nodes[target.closest(".frame")?.dataset.node];
    if (!node) return null;
    const figures = this.groups.map((ranks, side) => {
      const time = this.sides[side][node.index];
      const share = `${Math.round(100 * time / this.sides[side][0])}% of the run`;
      const amount = time ? `${duration(time)}, ${share}` : "not seen";
      return ranks.length && `${this.selects[side].selectedOptions[0].text}: ${amount}`;
    });
    return [node.name, node.isCall ? "an MPI call" : node.place, ...figures];
  }
}
