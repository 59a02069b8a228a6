// Real models from the Hugging Face Hub, against Python. The first run downloads about 500 MB.
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { applyLora, F, loadTokenizer, nn, optim, saveLora, Tensor, torch } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { gradientsOf } from '../support/programs';
import { referenceFolder, runPython } from '../support/python';

type Inputs = Record<string, Tensor>;

interface Expected {
  inputs: Inputs;
  labels: Tensor;
  scores: Tensor;
  gradients: Inputs;
  training: boolean;
  lr: number;
  losses: number[];
}

const WITHIN = { rtol: 0, atol: 1e-4 };
const folder = mkdtempSync(path.join(tmpdir(), 'fulmen-'));
const python = (command: string) =>
  JSON.parse(runPython(path.join(referenceFolder, 'pretrained_models.py'), command, folder)) as Record<
    string,
    number
  >;
const expectedOf = (name: string) => torch.load<Expected>(path.join(folder, `${name}.pt`));
const programOf = (name: string) =>
  torch.export.load<[Inputs], Tensor | Inputs>(path.join(folder, `${name}.pt2`));
const scoresOf = (output: Tensor | Inputs) =>
  output instanceof Tensor ? output : (output.logits ?? output.pooler_output);
const lossOf = (scores: Tensor, labels: Tensor) => F.crossEntropy(scores.flatten(0, -2), labels.flatten());

/** The loss of each model that the tests leave in the folder, for Python to find again. */
const handedBack: Record<string, number> = {};

beforeAll(() => void python('export'));
afterAll(() => rmSync(folder, { recursive: true, force: true }));

test.each(['distilgpt2', 'minilm', 'resnet18'])(
  "%s, exported at batch size 2, has Python's outputs, gradients and twenty losses at size 3",
  async (name) => {
    const { inputs, labels, scores, gradients, training, lr, losses } = await expectedOf(name);
    const model = (await programOf(name)).eval();
    const loss = () => lossOf(scoresOf(model.forward(inputs)), labels);
    torch.scope(() => {
      assertClose(scoresOf(model.forward(inputs)), scores, WITHIN);
      loss().backward();
      assertClose(gradientsOf(model), gradients, WITHIN);
    });

    const optimizer = new optim.SGD(model.train(training).parameters(), { lr });
    const step = () => {
      optimizer.zeroGrad();
      const value = loss();
      value.backward();
      optimizer.step();
      return value.item();
    };
    assertClose(
      losses.map(() => torch.scope(step)),
      losses,
      WITHIN,
    );
    expect(losses[19]).toBeLessThan(losses[0] - 0.1);

    await torch.save(model.eval().stateDict(), path.join(folder, `${name}.tuned.pt`));
    handedBack[name] = torch.scope(() => loss().item());
  },
);

test('the exported GPT-2 takes adapters, and saves them alone', async () => {
  const { inputs, labels, scores } = await expectedOf('distilgpt2');
  const model = applyLora(await programOf('distilgpt2'), { targetModules: ['c_attn'], loraAlpha: 16 }).eval();
  torch.manualSeed(0);
  for (const parameter of model.parameters()) if (parameter.requiresGrad) nn.init.normal_(parameter, 0, 0.05);
  await saveLora(model, path.join(folder, 'adapter'));
  handedBack.adapter = lossOf(scoresOf(model.forward(inputs)), labels).item();
  expect(handedBack.adapter).not.toBeCloseTo(lossOf(scores, labels).item());
});

test('Python loads the fine-tuned weights strictly and the adapters with PEFT, and gets the same losses', () =>
  assertClose(python('reload'), handedBack, WITHIN));

test.each(['distilbert/distilgpt2', 'sentence-transformers/all-MiniLM-L6-v2'])(
  'the tokenizer of %s, downloaded afresh, gives the ids of the Python library',
  async (name) => {
    const text = "Fulmen isn't slow: 8× café,\n 你好!";
    const script =
      'import sys, tokenizers; t = tokenizers.Tokenizer.from_pretrained(sys.argv[1]); t.no_padding(); print(t.encode(sys.argv[2]).ids)';
    expect((await loadTokenizer(name, { cacheDir: path.join(folder, 'cache') })).encode(text)).toEqual(
      JSON.parse(runPython('-c', script, name, text)),
    );
  },
);
