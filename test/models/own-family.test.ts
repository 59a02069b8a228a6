import { deserialize, serialize } from 'fulmen';
import { AutoModel, AutoModelForCausalLM } from 'fulmen/models';
import { assertClose } from 'fulmen/testing';
import { useScratch } from '../support/scratch';
import { useWarnings } from '../support/warnings';
import { MixerForCausalLM, MixerModel } from './own-family';
import { ids } from './tiny';

const scratch = useScratch();
const warnings = useWarnings();

AutoModel.register(MixerModel);
AutoModelForCausalLM.register(MixerForCausalLM);

test('a registered family is saved and loaded by its folder alone', async () => {
  const model = new MixerForCausalLM({ depth: 3 });
  await model.savePretrained(scratch());
  assertClose((await AutoModelForCausalLM.fromPretrained(scratch())).stateDict(), model.stateDict());
});

test('its camelCase fields have snake_case keys', () =>
  expect(Object.keys(new MixerModel({ depth: 1 }).stateDict())).toEqual([
    'token_table.weight',
    'layers.0.in_proj.weight',
    'layers.0.in_proj.bias',
  ]));

test('it gets a new head by its own initialiser', async () => {
  await new MixerModel().savePretrained(scratch());
  const { lmHead } = await AutoModelForCausalLM.fromPretrained(scratch());
  expect(lmHead.weight.std().item()).toBeCloseTo(0.5, 0);
  expect(warnings).toEqual([expect.stringContaining('lm_head.weight')]);
});

test('it generates over a cache, also after it has travelled', async () => {
  const model = await deserialize<MixerForCausalLM>(await serialize(new MixerForCausalLM()));
  const row = [3, 4];
  while (row.length < 6)
    row.push(
      model
        .forward(ids([row]))
        .logits.get(0, -1)
        .argmax()
        .item(),
    );
  expect((await model.generate([3, 4], { maxNewTokens: 4 })).tolist()).toEqual([row]);
});

test('a type that is taken is refused', () =>
  expect(() => AutoModel.register(MixerModel)).toThrow(/'mixer' is taken/));

test('a class for another task is refused', () =>
  expect(() => AutoModelForCausalLM.register(MixerModel as never)).toThrow(
    /expected a class that extends CausalLM/,
  ));
