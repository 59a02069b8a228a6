// A line search for a step that meets the strong Wolfe conditions: algorithms 3.5 and 3.6 of Nocedal and
// Wright's Numerical Optimization, with PyTorch's constants so that both visit the same points.

/** The objective a distance `t` along the search direction, and its derivative along it. */
export interface Probe {
  t: number;
  loss: number;
  slope: number;
}

const SUFFICIENT_DECREASE = 1e-4;
const CURVATURE = 0.9;
const SMALLEST_MOVE = 1e-9;

/** Where the cubic through `a` and `b` is lowest, held between `min` and `max`. */
function cubicMinimum(a: Probe, b: Probe, min: number, max: number): number {
  const [left, right] = a.t <= b.t ? [a, b] : [b, a];
  const d1 = a.slope + b.slope - (3 * (a.loss - b.loss)) / (a.t - b.t);
  const d2 = Math.sqrt(d1 * d1 - a.slope * b.slope);
  const t = right.t - (right.t - left.t) * ((right.slope + d2 - d1) / (right.slope - left.slope + 2 * d2));
  return Number.isNaN(t) ? (min + max) / 2 : Math.min(Math.max(t, min), max);
}

/**
 * Returns the best probe found from `origin`, trying `firstStep` and then at most `budget` more.
 * `reach` is the largest change to any parameter for a step of 1.
 */
export function strongWolfe<P extends Probe>(
  probe: (t: number) => P,
  origin: P,
  firstStep: number,
  reach: number,
  budget: number,
): P {
  const tooHigh = ({ t, loss }: Probe): boolean =>
    loss > origin.loss + SUFFICIENT_DECREASE * t * origin.slope;
  const flatEnough = ({ slope }: Probe): boolean => Math.abs(slope) <= -CURVATURE * origin.slope;
  const byLoss = (a: P, b: P): [P, P] => (a.loss <= b.loss ? [a, b] : [b, a]);

  // Go further until the last two probes have an acceptable step between them.
  let [previous, latest] = [origin, probe(firstStep)];
  let used = 0;
  for (; used < budget; used++) {
    if (tooHigh(latest) || (used > 1 && latest.loss >= previous.loss)) break;
    if (flatEnough(latest)) return latest;
    if (latest.slope >= 0) break;
    const t = cubicMinimum(previous, latest, latest.t + 0.01 * (latest.t - previous.t), latest.t * 10);
    [previous, latest] = [latest, probe(t)];
  }

  // Narrow that interval.
  let [low, high] = byLoss(used < budget ? previous : origin, latest);
  let wasNearEdge = false;
  for (; used < budget; used++) {
    const [min, max] = [Math.min(low.t, high.t), Math.max(low.t, high.t)];
    if ((max - min) * reach < SMALLEST_MOVE) break;
    let t = cubicMinimum(low, high, min, max);

    // Probes that hug an edge barely shrink the interval, so a second one is moved inwards.
    const margin = 0.1 * (max - min);
    const nearEdge = Math.min(max - t, t - min) < margin;
    const stalled: boolean = nearEdge && (wasNearEdge || t >= max || t <= min);
    if (stalled) t = max - t < t - min ? max - margin : min + margin;
    wasNearEdge = nearEdge && !stalled;

    const trial = probe(t);
    if (tooHigh(trial) || trial.loss >= low.loss) [low, high] = byLoss(low, trial);
    else if (flatEnough(trial)) return trial;
    else [low, high] = [trial, trial.slope * (high.t - low.t) >= 0 ? low : high];
  }
  return low;
}
