import { writeFileSync } from 'node:fs';
import {
  deserialize,
  loadPretrained,
  loadPretrainedConfig,
  loadPretrainedWeights,
  loadTokenizer,
} from 'fulmen';
import { nn, serialize, torch, type Tokenizer } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { useScratch } from '../support/scratch';
import { wordTokenizer } from '../support/tokenizer';

const scratch = useScratch();
const writeJson = (name: string, value: object) =>
  writeFileSync(scratch('model', name), JSON.stringify(value));
const weights = { a: torch.arange(3), b: torch.ones([2, 2]) };

beforeEach(async () => {
  await torch.saveSafetensors({ a: weights.a }, scratch('model', 'one.safetensors'));
  await torch.saveSafetensors({ b: weights.b }, scratch('model', 'two.safetensors'));
  writeJson('model.safetensors.index.json', { weight_map: { a: 'one.safetensors', b: 'two.safetensors' } });
  writeJson('config.json', { hidden_size: 2 });
});

describe('a folder', () => {
  test('gives its configuration and its sharded weights', async () => {
    expect(await loadPretrainedConfig(scratch('model'))).toEqual({ hidden_size: 2 });
    assertClose(await loadPretrainedWeights(scratch('model')), weights);
  });

  test('may hold a pytorch_model.bin', async () => {
    await torch.save(weights, scratch('old', 'pytorch_model.bin'));
    assertClose(await loadPretrainedWeights(scratch('old')), weights);
  });

  test('loads a tied weight from one of its names, through a keyMap', async () => {
    const model = new nn.Sequential(new nn.Embedding(2, 2), new nn.Linear(2, 2, { bias: false }));
    Object.assign(model.getSubmodule('1'), { weight: model.getParameter('0.weight') });
    await loadPretrained(model, scratch('model'), { keyMap: { a: null, b: '0.weight' } });
    assertClose(model.getParameter('1.weight'), weights.b);
  });

  test.each([
    [{ a: '../model/one.safetensors' }, "has no '../model/one.safetensors'"],
    [{ c: 'one.safetensors' }, "puts 'c' in 'one.safetensors', which lacks it"],
  ])('is refused when its index is %j', async (map, message) => {
    writeJson('model.safetensors.index.json', { weight_map: map });
    await expect(loadPretrainedWeights(scratch('model'))).rejects.toThrow(message);
  });

  test('that is absent is not looked for on the Hub', async () => {
    await expect(loadPretrainedConfig('./absent')).rejects.toThrow(
      'neither a folder nor a Hugging Face name',
    );
  });

  test('gives a tokenizer that cuts inside its special tokens, is saved and travels', async () => {
    writeJson('tokenizer.json', wordTokenizer(['good', 'bad']));
    await (await loadTokenizer(scratch('model'))).save(scratch('copy'));
    const tokenizer = await deserialize<Tokenizer>(await serialize(await loadTokenizer(scratch('copy'))));
    expect(tokenizer.encode('good bad odd')).toEqual([2, 4, 5, 1, 3]);
    expect(tokenizer.encode('good bad odd', { maxLength: 3 })).toEqual([2, 4, 3]);
    expect(tokenizer.decode([2, 4, 5, 3], { skipSpecialTokens: true })).toBe('good bad');
    expect(tokenizer.tokenToId('[PAD]')).toBe(0);
  });
});
