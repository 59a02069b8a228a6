import { createHash } from 'node:crypto';
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { createServer, type Server } from 'node:http';
import type { AddressInfo } from 'node:net';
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

describe('a Hugging Face name', () => {
  const commit = 'a'.repeat(40);
  const saved = { ...process.env };
  let server: Server;
  let requests: string[];
  let missingBytes: number;

  /** A file as the Hub lists it. Weights are in Git LFS. */
  function entryOf(path: string): object {
    const bytes = readFileSync(scratch('model', path));
    const oid = createHash('sha1').update(`blob ${bytes.length}\0`).update(bytes).digest('hex');
    const lfs = path.endsWith('.json')
      ? undefined
      : { oid: createHash('sha256').update(bytes).digest('hex') };
    return { type: 'file', path, size: bytes.length, oid, lfs };
  }

  beforeEach(async () => {
    [requests, missingBytes] = [[], 0];
    server = createServer(({ url = '' }, response) => {
      requests.push(url);
      if (url.startsWith('/api/models/team/tiny/revision/main')) {
        const siblings = readdirSync(scratch('model')).map((rfilename) => ({ rfilename }));
        return void response.end(JSON.stringify({ sha: commit, siblings }));
      }
      if (url.startsWith(`/api/models/team/tiny/tree/${commit}`))
        return void response.end(JSON.stringify(readdirSync(scratch('model')).map(entryOf)));
      const name = url.split(`/team/tiny/resolve/${commit}/`)[1];
      if (!name) return void response.writeHead(404).end();
      const bytes = readFileSync(scratch('model', name));
      response.end(bytes.subarray(0, bytes.length - missingBytes));
    });
    await new Promise<void>((resolve) => server.listen(0, '127.0.0.1', resolve));
    const HF_ENDPOINT = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
    Object.assign(process.env, {
      HF_ENDPOINT,
      HF_HUB_CACHE: scratch('cache'),
      HF_HUB_OFFLINE: '',
      HF_TOKEN: '',
    });
  });

  afterEach(() => {
    process.env = { ...saved };
    server.close().closeAllConnections();
  });

  test('is downloaded once, into the standard cache, which then serves offline', async () => {
    assertClose(await loadPretrainedWeights('team/tiny'), weights);
    expect(readFileSync(scratch('cache', 'models--team--tiny', 'refs', 'main'), 'utf8')).toBe(commit);
    assertClose(
      await loadPretrainedWeights(scratch('cache', 'models--team--tiny', 'snapshots', commit)),
      weights,
    );

    requests = [];
    await loadPretrainedWeights('team/tiny');
    process.env.HF_HUB_OFFLINE = '1';
    assertClose(await loadPretrainedWeights('team/tiny'), weights);
    expect(requests).toEqual([expect.stringContaining('/api/models/')]);
  });

  test('can be downloaded by several callers at once', async () => {
    const all = await Promise.all([0, 1, 2].map(() => loadPretrainedWeights('team/tiny')));
    assertClose(all, [weights, weights, weights]);
  });

  test('leaves nothing of a download that was cut short', async () => {
    missingBytes = 2;
    await expect(loadPretrainedConfig('team/tiny')).rejects.toThrow('incomplete or damaged');
    missingBytes = 0;
    expect(await loadPretrainedConfig('team/tiny')).toEqual({ hidden_size: 2 });
  });

  test('that does not exist is named', async () => {
    await expect(loadPretrainedConfig('team/absent')).rejects.toThrow(/no folder 'team\/absent'.*404/);
  });
});
