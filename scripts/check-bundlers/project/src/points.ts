// Points of the line y = 3x + 1. A job sends them on to a loader's worker.
export class Points {
  static source = { url: import.meta.url, export: 'Points' };

  constructor(readonly length: number) {}

  get(index: number) {
    const x = (index % 5) / 2 - 1;
    return [[x], [3 * x + 1]];
  }
}
