import { distributions, Tensor, torch } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { camelCase } from '#lib/common/names';
import { construct } from '../support/options';
import { reference } from '../support/reference';

/** A value, and its gradient if Python gave one. `null` where Python does not implement the member. */
type Result = [Tensor, Tensor?] | null;

interface Case {
  case: unknown;
  shapes: number[][];
  flags: unknown[];
  results: Record<string, Result>;
}

type Divergences = Record<'firsts' | 'seconds', Record<string, unknown>> & Pick<Case, 'results'>;

const { divergences, ...cases } = reference<Record<string, Case> & { divergences: Divergences }>(
  'distributions',
);
const casesOf = (kind: string) => Object.entries(cases).filter(([title]) => title.startsWith(kind));

beforeAll(() => torch.setDefaultDtype('float64'));
afterAll(() => torch.setDefaultDtype('float32'));

/** Makes what `node` describes, and adds its floating tensors to `leaves`. */
function build<T>(node: unknown, leaves: Tensor[]): T;
function build(node: unknown, leaves: Tensor[]): unknown {
  if (node instanceof Tensor)
    return node.isFloatingPoint() ? leaves[leaves.push(node.clone().requiresGrad_()) - 1] : node;
  if (Array.isArray(node)) return node.map((item) => build(item, leaves));
  if (typeof node !== 'object' || node === null) return node;
  if ('class' in node && 'args' in node) {
    return construct(distributions, String(node.class), ...build<unknown[]>(node.args, leaves));
  }
  return Object.fromEntries(Object.entries(node).map(([key, item]) => [camelCase(key), build(item, leaves)]));
}

function expectResult(compute: () => Tensor, expected: Result, leaves: Tensor[]): void {
  if (expected === null) return expect(compute).toThrow(/has no/);
  const [value, gradient] = expected;
  const tolerance = {
    equalNan: true,
    ...(value.dtype === 'float32' ? { rtol: 1e-5, atol: 1e-5 } : { rtol: 1e-9, atol: 1e-9 }),
  };
  const actual = compute();
  assertClose(actual.detach(), value, tolerance);
  if (!gradient) return;
  const weights = torch
    .arange(1, actual.numel() + 1)
    .sin()
    .view(actual.shape)
    .to(actual.dtype);
  const grads = torch.autograd.grad(actual, leaves, weights, { retainGraph: true, materializeGrads: true });
  assertClose(torch.cat(grads.map((grad) => grad.flatten())), gradient, tolerance);
}

describe.each(casesOf('family'))('%s', (_title, recorded) => {
  const leaves: Tensor[] = [];
  let family: distributions.Distribution;
  beforeAll(() => void (family = build(recorded.case, leaves)));

  test("has PyTorch's shapes and abilities", () => {
    const { batchShape, eventShape, hasRsample, hasEnumerateSupport, support } = family;
    expect([batchShape, eventShape]).toEqual(recorded.shapes);
    expect([hasRsample, hasEnumerateSupport, support?.isDiscrete, support?.eventDim]).toEqual(recorded.flags);
  });

  test.each(Object.keys(recorded.results))("gives PyTorch's %s", (name) => {
    const value = recorded.results.sample![0];
    const share = torch.tensor(0.3, { dtype: value.isFloatingPoint() ? value.dtype : undefined });
    const calls: Record<string, () => Tensor> = {
      sample: () => family.sample([2]),
      rsample: () => family.rsample([2]),
      expanded: () => family.expand([2, ...family.batchShape]).sample(),
      log_prob: () => family.logProb(value),
      cdf: () => family.cdf(value),
      icdf: () => family.icdf(share),
      entropy: () => family.entropy(),
      enumerate_support: () => family.enumerateSupport(),
    };
    const read = () => Reflect.get(family, camelCase(name)) as Tensor;
    torch.manualSeed(1);
    expectResult(calls[name] ?? read, recorded.results[name], leaves);
  });
});

test.each(casesOf('transform'))("%s gives PyTorch's values, inverse and Jacobian", (_title, recorded) => {
  const leaves: Tensor[] = [];
  const [transform, x] = build<[distributions.Transform, Tensor]>(recorded.case, leaves);
  const y = transform.forward(x);
  expect([transform.bijective, transform.domain.eventDim, transform.codomain.eventDim]).toEqual(
    recorded.flags,
  );
  expectResult(() => y, recorded.results.forward, leaves);
  expectResult(() => transform.inv.forward(y.detach()), recorded.results.inverse, leaves);
  expectResult(() => transform.logAbsDetJacobian(x, y), recorded.results.jacobian, leaves);
});

test.each(Object.entries(divergences.results))("klDivergence of %s is PyTorch's", (names, expected) => {
  const leaves: Tensor[] = [];
  const [first, second] = names.split(' ');
  const [p, q] = build<distributions.Distribution[]>(
    [divergences.firsts[first], divergences.seconds[second]],
    leaves,
  );
  expectResult(() => distributions.klDivergence(p, q), expected, leaves);
});
