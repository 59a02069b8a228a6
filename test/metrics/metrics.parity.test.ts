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
}

const { batches, ...cases } = reference<Record<string, Case> & { batches: Record<string, Tensor[][]> }>(
  'metrics',
);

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
    );
    assertClose(metric.compute(), recorded.all);

    const ranks = [make(), make(), make()];
    inputs.forEach((batch, rank) => ranks[rank + 1].update(...batch));
    assertClose(ranks[0].computeMerged(ranks.map((rank) => rank.exportState())), recorded.all);
  },
);
