// The cases of the parity suites, compiled. Their data changes at each step, so a value that was frozen shows.
// FULMEN_RUNS sets how many calls of each function are tried.
import { optim, torch, type Tensor } from 'fulmen';
import { messageOf } from '#lib/common/errors';
import { build, prepare, tensorsIn, type Call, type Calls } from '../support/calls';
import { range } from '../support/data';
import { flatten, start, type LayerCase } from '../support/layers';
import { camelOptions, construct } from '../support/options';
import { gradientsOf, writeProgram, type ProgramCase } from '../support/programs';
import { reference } from '../support/reference';
import { useScratch } from '../support/scratch';
import { useWarnings } from '../support/warnings';
import { bitsOf, bothWays, expectSameBits, lossOf, type RunStep } from './fixtures/bits';

const warnings = useWarnings();
const inScratch = useScratch();
const STEPS = range(4);

describe('a layer', () => {
  const cases = Object.entries(reference<Record<string, LayerCase>>('layers'));
  const eager = new Set<string>();

  test.each(cases)('trains and evaluates to the same bits: %s', (name, recipe) => {
    const isPacked = JSON.stringify(recipe.inputs).includes('packed');
    const { replayed } = expectSameBits((run) => {
      const { module, leaves, args } = start(recipe);
      const parameters = [...leaves, ...module.parameters()];
      const train = (): Tensor[] => {
        const { loss, outputs } = torch.scope(() => {
          const outputs = flatten(module.forward(...args));
          return { loss: lossOf(outputs)!, outputs: outputs.map((output) => output.detach()) };
        });
        for (const parameter of parameters) parameter.grad = null;
        // A packed input has a graph of its own, which every step goes through.
        loss.backward({ retainGraph: isPacked });
        torch.noGrad(() =>
          parameters.forEach((each) => each.sub_(each.grad!.toDense().tanh(), { alpha: 0.1 })),
        );
        return outputs;
      };
      const trained = STEPS.map(() => bitsOf(run(train)));
      module.eval();
      const evaluate = (): string =>
        bitsOf(torch.inferenceMode(() => run(() => flatten(module.forward(...args)))));
      return [trained, STEPS.map(evaluate), parameters.map(({ grad }) => grad), module.stateDict()];
    });
    if (replayed < 4) eager.add(name);
  });

  test('is replayed, unless it depends on the values in a tensor or is sparse', () => {
    expect([...eager].sort()).toEqual([
      'BatchNorm1d #2',
      'EmbeddingBag #1',
      'EmbeddingBag #2',
      'GRU #2',
      'Identity #1', // Its evaluation has nothing to replay.
      'LSTM #3',
      'MaxPool1d #1', // Without gradients, libtorch computes it outside the dispatcher.
      'RNN #3',
    ]);
  });
});

/** `call` with the elements of its inputs moved along by `step`, in training and then without gradients. */
function sweep(path: string, call: Call, run: RunStep): unknown {
  return [true, false].flatMap((trains) =>
    range(3).map((step) =>
      torch.scope(() => {
        const inputs = call.inputs.map(({ data, ...input }) =>
          build({ ...input, data: data.dim() > 0 ? data.roll([step]) : data }),
        );
        const invoke = prepare(path, call, inputs);
        try {
          const result = run(() => {
            const outputs = torch.setGradEnabled(trains, invoke);
            lossOf(tensorsIn(outputs))?.backward();
            return tensorsIn(outputs).length > 0 ? tensorsIn(outputs).map((each) => each.detach()) : outputs;
          });
          return bitsOf([result, inputs, inputs.map((input) => input.grad)]);
        } catch (error) {
          return messageOf(error) && 'an error';
        }
      }),
    ),
  );
}

function differing(calls: Calls, perPath: number): { paths: string[]; replayed: number } {
  let replayed = 0;
  const paths = Object.keys(calls).filter((path) => {
    const usable = calls[path].filter(
      ({ error, uninitialised, defaultDtype }) => !error && !uninitialised && !defaultDtype,
    );
    const chosen = usable.filter((_, index) => index % Math.ceil(usable.length / perPath) === 0);
    const runs = chosen.map((call) => bothWays((run) => sweep(path, call, run)));
    if (runs.some(({ stats }) => stats.replayed > 0)) replayed++;
    return runs.some(({ eager, compiled }) => eager !== compiled);
  });
  return { paths, replayed: replayed / Object.keys(calls).length };
}

test.each([
  ['losses', 1000],
  ['functional', 4],
  ['op_sweep', 2],
])(
  'the calls of the reference %s give the same bits, and most are replayed',
  (topic, perPath) => {
    const { paths, replayed } = differing(
      reference<Calls>(topic),
      Number(process.env.FULMEN_RUNS ?? perPath),
    );
    expect(paths).toEqual([]);
    expect(warnings.filter((warning) => warning.includes('was resized'))).toEqual([]);
    expect(replayed).toBeGreaterThan(0.8);
  },
  600_000,
);

interface OptimizerCase {
  name: string;
  options: object;
  x: Tensor;
  y: Tensor;
  start: Tensor[];
}

describe.each(Object.entries(reference<Record<string, OptimizerCase>>('optimizers')))(
  '%s',
  (_title, recipe) => {
    const { name, options, x, y } = recipe;
    const kernels = ['LBFGS', 'Muon'].includes(name) ? [{}] : [{}, { foreach: true }];

    test.each(kernels)('takes the same steps while its rate changes, with %j', (kernel) => {
      const { replayed } = expectSameBits((run) => {
        const [weight, bias] = recipe.start.map((tensor) => tensor.clone().requiresGrad_());
        const optimizer = construct<optim.Optimizer>(optim, name, [weight, bias], {
          ...camelOptions(options),
          ...kernel,
        });
        const closure = (): Tensor => {
          optimizer.zeroGrad();
          const loss = x.matmul(weight).add(bias).sin().sub(y).abs().square().mean();
          loss.backward();
          return loss;
        };
        for (let step = 0; step < 8; step++) {
          optimizer.paramGroups[0].lr *= 0.93;
          run(() => optimizer.step(closure));
        }
        return [weight, bias, optimizer.stateDict().state];
      });
      expect(replayed).toBeGreaterThanOrEqual(name === 'LBFGS' || x.isComplex() ? 0 : 3);
    });
  },
);

test.each(Object.entries(reference<Record<string, ProgramCase>>('exports')))(
  'an exported program gives the same bits: %s',
  async (_name, program) => {
    const file = writeProgram(inScratch('model.pt2'), program);
    const models = [
      await torch.export.load<unknown[], object>(file),
      await torch.export.load<unknown[], object>(file),
    ];
    const { replayed, reasons } = expectSameBits((run) => {
      const model = models.pop()!.train(program.training);
      const step = (): void => {
        model.zeroGrad();
        const output = model.forward(...program.inputs);
        lossOf(tensorsIn([output, Object.values(output)]))!.backward();
      };
      return STEPS.map(() => (run(step), bitsOf([gradientsOf(model), model.stateDict()])));
    });
    expect(replayed > 0 || reasons.some((reason) => reason.includes('item()'))).toBe(true);
  },
);
