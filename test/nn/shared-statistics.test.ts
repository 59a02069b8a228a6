// The arithmetic of synchronised batch norm, with two ranks played in one process. CUDA's three kernels are
// replaced by their formulas here; test/gpu checks the real ones.
import { nn, torch, type Tensor } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import {
  FusedNorm,
  normalizeOverRanks,
  type BatchNormStages,
  type SumOverRanks,
} from '#lib/nn/shared-statistics';

const OTHER_DIMS = [0, 2];
const column = (values: Tensor): Tensor => values.view([1, -1, 1]);

const formulas: BatchNormStages = {
  elemt(input, weight, bias, mean, invstd) {
    const normal = input.sub(column(mean)).mul(column(weight ? invstd.mul(weight) : invstd));
    return bias ? normal.add(column(bias)) : normal;
  },
  backwardReduce(dy, input, mean, invstd) {
    const [sumDy, sumDyXmu] = [dy, dy.mul(input.sub(column(mean)))].map((terms) => terms.sum(OTHER_DIMS));
    return [sumDy, sumDyXmu, sumDyXmu.mul(invstd), sumDy];
  },
  backwardElemt(dy, input, mean, invstd, weight, sumDy, sumDyXmu, count) {
    const slope = sumDyXmu.div(count.sum()).mul(invstd.square());
    const centred = dy.sub(column(sumDy.div(count.sum()))).sub(input.sub(column(mean)).mul(column(slope)));
    return centred.mul(column(weight ? invstd.mul(weight) : invstd));
  },
};

type Normalize = (input: Tensor, layer: nn.BatchNorm1d, sum: SumOverRanks) => Tensor;
const fused: Normalize = (input, layer, sum) =>
  FusedNorm.apply(input, layer.weight, layer.bias, layer, sum, formulas);

function layerOf(affine: boolean): nn.BatchNorm1d {
  const layer = new nn.BatchNorm1d(3, { affine, dtype: 'float64' });
  torch.noGrad(() => layer.parameters().forEach((parameter) => parameter.copy_(torch.tensor([0.5, -1, 2]))));
  return layer;
}

/** Runs each rank again and again, answering each sum with what all ranks gave it the last time, until all agree. */
function onRanks<T>(exchanges: number, run: (rank: number, sum: SumOverRanks) => T): T[] {
  let [results, given]: [T[], Tensor[][]] = [[], [[], []]];
  for (let attempt = 0; attempt <= exchanges; attempt++) {
    const [before, now]: Tensor[][][] = [given, [[], []]];
    results = [0, 1].map((rank) =>
      run(rank, (values) =>
        values.add(before[1 - rank][now[rank].push(values.detach().clone().keep()) - 1] ?? 0),
      ),
    );
    given = now;
  }
  return results;
}

torch.manualSeed(0);
const [batch, slopes] = [0, 1].map(() => torch.randn([7, 3, 2], { dtype: 'float64' }).mul(3).add(5));
const partOf = (whole: Tensor, rank: number): Tensor => whole.splitWithSizes([2, 5])[rank];
const leafOf = (values: Tensor): Tensor => values.clone().requiresGrad_();
const TOLERANCE = { rtol: 0, atol: 1e-10 };

describe.each([
  ['operators', normalizeOverRanks as Normalize],
  ['kernels', fused],
])('by %s', (_, normalize) => {
  test.each([true, false])('two unequal ranks match one plain layer, with affine: %s', (affine) => {
    const [plain, whole] = [layerOf(affine), leafOf(batch)];
    const expected = plain.forward(whole);
    expected.mul(slopes).sum().backward();

    const ranks = onRanks(2, (rank, sum) => {
      const [layer, input] = [layerOf(affine), leafOf(partOf(batch, rank))];
      const output = normalize(input, layer, sum);
      output.mul(partOf(slopes, rank)).sum().backward();
      return { layer, input, output };
    });
    const [first, second] = ranks.map(({ layer }) => layer.parameters().map(({ grad }) => grad!));
    assertClose(torch.cat(ranks.map(({ output }) => output)), expected, TOLERANCE);
    assertClose(torch.cat(ranks.map(({ input }) => input.grad!)), whole.grad, TOLERANCE);
    assertClose(
      first.map((grad, i) => grad.add(second[i])),
      plain.parameters().map(({ grad }) => grad),
      TOLERANCE,
    );
    assertClose(ranks[1].layer.buffers(), plain.buffers(), TOLERANCE);
  });

  test('a rank that skips only its backward pass still counts in the gradients of the other', () => {
    const lossOf = (output: Tensor): Tensor => output.mul(partOf(slopes, 0)).sum();
    const whole = leafOf(batch);
    lossOf(partOf(layerOf(true).forward(whole), 0)).backward();

    const [gradient] = onRanks(2, (rank, sum) => {
      const input = leafOf(partOf(batch, rank));
      const output = normalize(input, layerOf(true), sum);
      if (rank === 0) lossOf(output).backward();
      return input.grad;
    });
    assertClose(gradient, partOf(whole.grad!, 0), TOLERANCE);
  });
});

test('a gradient penalty has the second derivatives of one plain layer', () => {
  const penalised = (input: Tensor, output: Tensor, weights: Tensor): Tensor => {
    const [gradient] = torch.autograd.grad(output.mul(weights).sum(), [input], { createGraph: true });
    gradient.square().sum().backward();
    return input.grad!;
  };
  const whole = leafOf(batch);
  const parts = onRanks(4, (rank, sum) => {
    const input = leafOf(partOf(batch, rank));
    return penalised(input, normalizeOverRanks(input, layerOf(true), sum), partOf(slopes, rank));
  });
  assertClose(torch.cat(parts), penalised(whole, layerOf(true).forward(whole), slopes), TOLERANCE);
});
