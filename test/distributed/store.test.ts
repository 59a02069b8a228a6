import { readFileSync } from 'node:fs';
import { pathToFileURL } from 'node:url';
import { torch } from 'fulmen';
import { useScratch } from '../support/scratch';

const dist = torch.distributed;
const inScratch = useScratch();
const serve = (): torch.distributed.TCPStore => new dist.TCPStore('127.0.0.1', 0, { isMaster: true });

describe.each<[string, () => torch.distributed.Store]>([
  ['TCPStore', serve],
  ['FileStore', () => new dist.FileStore(inScratch('store'), 1)],
  ['HashStore', () => new dist.HashStore()],
  ['PrefixStore', () => new dist.PrefixStore('job', new dist.HashStore())],
])('a %s', (_, open) => {
  test('keeps values and counters, until it is closed', async () => {
    const store = open();
    const awaited = store.getAsync('greeting');
    store.set('greeting', 'hello');
    expect(String(await awaited)).toBe('hello');
    expect(String(store.compareSet('greeting', 'other', 'lost'))).toBe('hello');
    expect(String(store.compareSet('greeting', 'hello', 'won'))).toBe('won');
    expect([store.add('count', 2), store.add('count', 3)]).toEqual([2, 5]);
    expect([store.check(['count']), store.check(['count', 'absent'])]).toEqual([true, false]);
    await expect(store.waitAsync(['count', 'absent'], 20)).rejects.toThrow("waiting for ['absent']");
    store.close();
    expect(() => store.get('greeting')).toThrow('has been closed');
  });
});

test('a TCP store serves its clients, on loopback only', async () => {
  const master = serve();
  const client = await dist.TCPStore.connect('127.0.0.1', master.port);
  client.set('bytes', Uint8Array.of(0, 255));
  expect([...master.get('bytes')]).toEqual([0, 255]);

  const port = master.port.toString(16).toUpperCase().padStart(4, '0');
  expect(readFileSync('/proc/net/tcp', 'utf8')).toContain(`0100007F:${port} 00000000:0000 0A`);
  expect(() => new dist.TCPStore('127.0.0.1', master.port, { isMaster: true })).toThrow('already in use');
  client.close();
  master.close();
});

test('a group of one can be made, destroyed and made again', async () => {
  for (const name of ['first', 'second']) {
    await dist.initProcessGroup({ initMethod: pathToFileURL(inScratch(name)).href, rank: 0, worldSize: 1 });
    const x = torch.ones([2]);
    await dist.allReduce(x, { asyncOp: true });
    expect(x.tolist()).toEqual([1, 1]);
    await dist.destroyProcessGroup();
  }
});

test('mistakes in joining say what to do', async () => {
  expect(() => dist.barrier()).toThrow('Await torch.distributed.initProcessGroup() first');
  await expect(dist.initProcessGroup({ rank: 2, worldSize: 2 })).rejects.toThrow('rank 2 of 2 is no place');
  await expect(dist.initProcessGroup('mpi' as 'gloo')).rejects.toThrow("'mpi' is not a valid backend");
  await expect(dist.initProcessGroup({ initMethod: 'tcp://', rank: 0, worldSize: 1 })).rejects.toThrow(
    'no host and port',
  );
  expect(() => new dist.TCPStore('127.0.0.1', 70000, { isMaster: true })).toThrow('from 0 to 65535');
});
