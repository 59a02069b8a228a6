import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { applyLora, deserialize, loadLora, LoraLinear, mergeLora, nn, saveLora } from 'fulmen';
import { serialize, torch, TransposedLinear, type Tensor } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { useScratch } from '../support/scratch';

class Net extends nn.Module {
  blocks = [new nn.Linear(4, 6), new TransposedLinear(6, 4)];
  attention = new nn.MultiheadAttention(4, 2);
  head = new nn.Linear(4, 3);

  override forward(input: Tensor): Tensor {
    const x = this.blocks.reduce((value, block) => block.forward(value), input);
    return this.head.forward(this.attention.forward(x, x, x)[0]);
  }
}

const scratch = useScratch();
const x = torch.linspace(-1, 1, 20).view(5, 4);
const fresh = () => (torch.manualSeed(0), new Net());
const trainable = (model: nn.Module) => model.namedParameters().filter(([, each]) => each.requiresGrad);

function trained(): Net {
  const model = applyLora(fresh(), { r: 2, loraAlpha: 6, modulesToSave: ['head'] });
  for (const [, parameter] of trainable(model)) nn.init.normal_(parameter, 0, 0.3);
  return model;
}

test('an adapter adds (alpha / r) B A x', () => {
  const layer = new LoraLinear(new nn.Linear(4, 3), { r: 2, loraAlpha: 6 });
  nn.init.normal_(layer.loraB.weight);
  const update = x.mm(layer.loraA.weight.t()).mm(layer.loraB.weight.t()).mul(3);
  assertClose(layer.forward(x), layer.baseLayer.forward(x).add(update));
});

test('applyLora changes no output, and leaves only adapters and modulesToSave trainable', () => {
  const model = applyLora(fresh(), { targetModules: ['out_proj'], modulesToSave: ['head'] });
  assertClose(model.forward(x), fresh().forward(x));
  expect(trainable(model).map(([name]) => name)).toEqual([
    'attention.out_proj.lora_A.weight',
    'attention.out_proj.lora_B.weight',
    'head.weight',
    'head.bias',
  ]);
});

test('every adapter gets a gradient, also one whose layer is read and never called', () => {
  const model = trained();
  model.forward(x).sum().backward();
  expect(trainable(model).map(([, { grad }]) => grad!.abs().sum().item() > 0)).toEqual(Array(8).fill(true));
});

test('mergeLora keeps the outputs and restores the keys', () => {
  const model = trained();
  const expected = model.forward(x);
  const plain = fresh();
  plain.loadStateDict(mergeLora(model).stateDict());
  assertClose(plain.forward(x), expected);
});

test('saved adapters hold no base weight, and load into a model with or without adapters', async () => {
  const model = trained();
  await saveLora(model, scratch('adapter'));
  const saved = await torch.loadSafetensors(scratch('adapter', 'adapter_model.safetensors'));
  expect(Object.keys(saved).sort()).toEqual(
    trainable(model)
      .map(([name]) => `base_model.model.${name}`)
      .sort(),
  );
  const loaded = await loadLora(fresh(), scratch('adapter'));
  assertClose(loaded.forward(x), model.forward(x));
  expect(trainable(loaded)).toHaveLength(8);
  assertClose((await loadLora(loaded, scratch('adapter'))).forward(x), model.forward(x));
});

test('loadLora refuses what is not a module before it reads a file', () =>
  expect(loadLora(3 as never, scratch())).rejects.toThrow('loadLora: expected an nn.Module'));

test('adapters that do not fit change nothing', async () => {
  await saveLora(trained(), scratch('adapter'));
  const other = Object.assign(fresh(), { head: new nn.Linear(4, 5) });
  await expect(loadLora(other, scratch('adapter'))).rejects.toThrow(
    /'head.weight' has the shape \[3, 4].* needs \[5, 4]/,
  );
  expect(other.modules().some((module) => module instanceof LoraLinear)).toBe(false);

  const config = scratch('adapter', 'adapter_config.json');
  writeFileSync(config, readFileSync(config, 'utf8').replace('{', '{"use_dora": true,'));
  await expect(loadLora(fresh(), scratch('adapter'))).rejects.toThrow('has use_dora: true');
});

test.each([
  { init_lora_weights: 'pissa_niter_4' },
  { init_lora_weights: 'olora' },
  { layer_replication: [[0, 1]] },
])('an adapter with %j, which changes its base model, is refused by name', async (setting) => {
  await saveLora(trained(), scratch());
  const config = JSON.parse(readFileSync(scratch('adapter_config.json'), 'utf8')) as object;
  writeFileSync(scratch('adapter_config.json'), JSON.stringify({ ...config, ...setting }));
  await expect(loadLora(fresh(), scratch())).rejects.toThrow(`has ${Object.keys(setting)[0]}: `);
});

test("an older PEFT's adapter_model.bin is read", async () => {
  const model = trained();
  await saveLora(model, scratch());
  await torch.save(
    await torch.loadSafetensors(scratch('adapter_model.safetensors')),
    scratch('adapter_model.bin'),
  );
  rmSync(scratch('adapter_model.safetensors'));
  assertClose((await loadLora(fresh(), scratch())).forward(x), model.forward(x));
});

test('the base model and the task are saved, also by a copy that has travelled', async () => {
  const model = applyLora(new nn.Sequential(new nn.Linear(2, 2)), {
    taskType: 'CAUSAL_LM',
    baseModelNameOrPath: 'a/b',
  });
  await saveLora(await deserialize<typeof model>(await serialize(model)), scratch());
  expect(JSON.parse(readFileSync(scratch('adapter_config.json'), 'utf8'))).toMatchObject({
    task_type: 'CAUSAL_LM',
    base_model_name_or_path: 'a/b',
  });
});

test('a bfloat16 model gets float32 adapters, and stays bfloat16', () => {
  const model = applyLora(fresh().bfloat16());
  expect(new Set(trainable(model).map(([, { dtype }]) => dtype))).toEqual(new Set(['float32']));
  expect(model.forward(x.bfloat16()).dtype).toBe('bfloat16');
});

test('bad options are refused by name', () => {
  expect(() => applyLora(fresh(), { targetModules: ['haed'] })).toThrow("Did you mean 'head'?");
  expect(() => applyLora(fresh(), { r: 0 })).toThrow('r must be a positive integer');
  expect(() => applyLora(new nn.ReLU())).toThrow('no Linear layer');
});

test('a model travels with its adapters', async () => {
  const model = applyLora(new nn.Sequential(new TransposedLinear(4, 2)));
  nn.init.normal_(model.getParameter('0.lora_B.weight'));
  assertClose((await deserialize<typeof model>(await serialize(model))).forward(x), model.forward(x));
});

describe('saved adapters bring back all that was trained beside them', () => {
  class Tagger extends nn.Module {
    token = new nn.Parameter(torch.zeros([4]));
    body = new Net();
    top = new nn.Sequential(new nn.BatchNorm1d(3, { affine: false }), new nn.Linear(3, 2));

    override forward(input: Tensor): Tensor {
      return this.top.forward(this.body.forward(input.add(this.token)));
    }
  }
  const base = () => (torch.manualSeed(0), new Tagger());

  function tune(...unfrozen: string[]): Tagger {
    const model = applyLora(base(), { modulesToSave: ['top'] });
    for (const name of unfrozen) model.getParameter(name).requiresGrad_();
    for (const [, parameter] of trainable(model)) nn.init.normal_(parameter, 0, 0.3);
    model.forward(x);
    return model;
  }

  test.each(['token', 'body.blocks.0.base_layer.bias', 'body.attention.in_proj_bias'])(
    'the parameter %s, and statistics in a trained module',
    async (name) => {
      const model = tune(name);
      await saveLora(model, scratch('adapter'));
      const loaded = await loadLora(base(), scratch('adapter'));
      assertClose(loaded.stateDict(), model.stateDict());
      expect(trainable(loaded).map(([key]) => key)).toEqual(trainable(model).map(([key]) => key));
    },
  );

  test('the statistics of a frozen batch norm', async () => {
    const model = applyLora(base());
    model.forward(x);
    await saveLora(model, scratch('adapter'));
    assertClose((await loadLora(base(), scratch('adapter'))).stateDict(), model.stateDict());
  });

  test.each([
    ['copied', (model: nn.Module) => Promise.resolve(nn.deepCopy(model))],
    ['sent', async (model: nn.Module) => deserialize<nn.Module>(await serialize(model))],
  ])('modulesToSave, after the model has been %s and frozen', async (_, copy) => {
    const plain = new nn.Sequential(new nn.Linear(2, 2), new nn.Linear(2, 2));
    const model = applyLora(nn.deepCopy(plain), { modulesToSave: ['1'] });
    nn.init.normal_(model.getParameter('1.weight'));
    await saveLora((await copy(model)).requiresGrad_(false), scratch('adapter'));
    assertClose((await loadLora(plain, scratch('adapter'))).stateDict(), model.stateDict());
  });

  test('modulesToSave, after the model has been frozen, loaded and saved again', async () => {
    const model = tune().requiresGrad_(false);
    await saveLora(model, scratch('first'));
    const adapted = applyLora(base(), { targetModules: ['out_proj'] });
    await saveLora(await loadLora(adapted, scratch('first')), scratch('second'));
    assertClose((await loadLora(base(), scratch('second'))).stateDict(), model.stateDict());
  });
});
