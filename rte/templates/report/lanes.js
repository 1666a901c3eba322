// Each rank's stays in MPI, on the analysis's own clock (rte/report/span.py).

// Converts between the trace's time and that clock, which stands still where nothing is on record.
class Span {
  constructor(windows) {
    this.windows = windows;
    this.starts = windows.map((window) => window[0]);
    this.judgedStarts = windows.map((window) => window[2]);
    this.start = windows[0][0];
    this.end = Math.max(windows.at(-1)[1], this.start + 1e-6);
  }

  at(time) {
    const [start, end, from, to] = this.windows[Math.max(firstAbove(this.starts, time) - 1, 0)];
    return from + clamp((time - start) / (end - start || 1), 0, 1) * (to - from);
  }

  moment(judged) {
    const index = Math.max(firstAbove(this.judgedStarts, judged) - 1, 0);
    const [start, end, from, to] = this.windows[index];
    return start + ((judged - from) / (to - from || 1)) * (end - start);
  }
}

// Running totals let a pixel be coloured at one cost, however many calls lie under it.
class Lane {
  constructor(stays, first, count, clock) {
    for (const name of ["site", "bytes", "awaited"]) {
      this[name] = stays[name].subarray(first, first + count);
    }
    for (const name of ["start", "released", "end", "waitedBefore", "workedBefore"]) {
      this[name] = new Float64Array(count + 1);
    }
    for (let row = 0; row < count; row++) {
      const [waiting, working] = [stays.waiting[first + row], stays.working[first + row]];
      this.start[row] = (clock += stays.computing[first + row]) / 1e9;
      this.released[row] = (clock += waiting) / 1e9;
      this.end[row] = (clock += working) / 1e9;
      this.waitedBefore[row + 1] = this.waitedBefore[row] + waiting / 1e9;
      this.workedBefore[row + 1] = this.workedBefore[row] + working / 1e9;
    }
    this.start[count] = this.released[count] = this.end[count] = Infinity;
    this.count = count;
    this.lastClock = clock;
  }

  static all(stays, counts) {
    let [first, clock] = [0, 0];
    return counts.map((count) => {
      if (count === null) return null;
      const lane = new Lane(stays, first, count, clock);
      [first, clock] = [first + count, lane.lastClock];
      return lane;
    });
  }

  // The stay that is under way at `time`, or else the next.
  rowAt(time, from = 0) {
    return firstAbove(this.end, time, from);
  }

  waitedBy(time, row = this.rowAt(time)) {
    if (time <= this.start[row]) return this.waitedBefore[row];
    return this.waitedBefore[row] + Math.min(time, this.released[row]) - this.start[row];
  }

  workedBy(time, row = this.rowAt(time)) {
    return this.workedBefore[row] + Math.max(time - this.released[row], 0);
  }

  // Writes a row of pixels, each the mix of the three states between two of `edges`.
  paint(pixels, offset, edges) {
    const [computing, waiting, working] = ["computing", "waiting", "working"].map((name) =>
      channels(colour[name]));
    let row = this.rowAt(edges[0]);
    let [waited, worked] = [this.waitedBy(edges[0], row), this.workedBy(edges[0], row)];
    for (let x = 1; x < edges.length; x++, offset += 4) {
      const length = edges[x] - edges[x - 1];
      if (length <= 0) continue;
      row = this.rowAt(edges[x], row);
      const waits = this.waitedBy(edges[x], row) - waited;
      const works = this.workedBy(edges[x], row) - worked;
      const computes = length - waits - works;
      for (let c = 0; c < 3; c++) {
        pixels[offset + c] = (computes * computing[c] + waits * waiting[c] + works * working[c]) / length;
      }
      pixels[offset + 3] = 255;
      waited += waits;
      worked += works;
    }
  }
}
