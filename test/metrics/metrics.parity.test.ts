import { metrics, torch, type Tensor } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { camelOptions, construct } from '../support/options';
import { reference } from '../support/reference';

interface Case {
  name: string;
  options: object;
  inputs: string;
  each: Tensor[];
  all: Tensor;
  gradient?: Tensor;
}

type Shared = { batches: Record<string, Tensor[][]>; float64: Record<string, Tensor[]> };

const { batches, float64, ...cases } = reference<Record<string, Case> & Shared>('metrics');
// A curve is NaN where it is 0 / 0.
const tolerance = { equalNan: true };

// One class never occurs in these batches, which AUROC warns of.
const warning = jest.spyOn(process, 'emitWarning').mockImplementation();
afterAll(() => warning.mockRestore());

test.each(Object.entries(cases))(
  "%s gives torchmetrics' values, on one rank and merged from three",
  (_title, recorded) => {
    const make = () => construct<metrics.Metric>(metrics, recorded.name, camelOptions(recorded.options));
    const inputs = batches[recorded.inputs];
    const metric = torch.scope(make);
    assertClose(
      inputs.map((batch) => torch.scope(() => metric.forward(...batch))),
      recorded.each,
      tolerance,
    );
    assertClose(metric.compute(), recorded.all, tolerance);

    const ranks = [make(), make(), make()];
    inputs.forEach((batch, rank) => ranks[rank + 1].update(...batch));
    assertClose(ranks[0].computeMerged(ranks.map((rank) => rank.exportState())), recorded.all, tolerance);
  },
);

test.each(Object.entries(float64))(
  "%s has torchmetrics' dtype when float64 is the default",
  (name, expected) => {
    const [preds, target] = batches.probabilities[0];
    const results = torch.withDefaultDtype('float64', () =>
      [null, 5].map((thresholds) =>
        construct<metrics.Metric>(metrics, name, { thresholds }).forward(preds.double(), target),
      ),
    );
    assertClose(results, expected);
  },
);

test.each(Object.entries(cases).filter(([, { gradient }]) => gradient))(
  "%s has torchmetrics' gradient in forward, and no graph in its state",
  (_title, { name, options, inputs, gradient, all }) => {
    const metric = construct<metrics.Metric>(metrics, name, camelOptions(options));
    const found = batches[inputs].map(([preds, target]) => {
      const leaf = preds.clone().requiresGrad_();
      return torch.scope(() => torch.autograd.grad(metric.forward(leaf, target).sum(), leaf)[0]);
    });
    const total = metric.compute();
    assertClose([found[0], total, total.requiresGrad], [gradient, all, false]);
  },
);
