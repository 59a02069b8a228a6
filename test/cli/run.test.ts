// The commands as a shell runs them: their files, their output and their exit status.
import { spawnSync } from 'node:child_process';
import { existsSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import { seedEverything, torch, type Checkpoint } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { packageRoot } from '#lib/runtime/paths';
import { useScratch } from '../support/scratch';
import { quietTrainer } from '../support/training';
import { Line, Points } from './fixtures/line';

const inScratch = useScratch();
const line = require.resolve('./fixtures/line');

/** Runs `fulmen <words>` in the test's folder, where `$line` is the module. */
function fulmen(words: string, env: NodeJS.ProcessEnv = {}) {
  const main = path.join(packageRoot, 'dist/cli/main.js');
  const { status, stdout, stderr } = spawnSync(
    'bash',
    ['-c', `exec "$0" "$1" ${words}`, process.execPath, main],
    {
      cwd: inScratch(),
      env: { ...process.env, line, ...env },
      encoding: 'utf8',
    },
  );
  return { status, stdout, stderr };
}

const saying = (text: string) => expect.stringContaining(text) as string;
const textOf = (file: string) => readFileSync(inScratch(file), 'utf8');
const weightsIn = async (file: string) => (await torch.load<Checkpoint>(inScratch(file))).state_dict;
const SMALL = '$line --model.hidden_size 3 --data.batchSize 4 --trainer.accelerator cpu';

test("fit gives a script's weights, its config runs again, and its checkpoint is enough to test", async () => {
  seedEverything(7);
  const [model, data] = [new Line({ hidden_size: 3, lr: 1e-2 }), new Points({ batchSize: 4 })];
  const trainer = quietTrainer({ maxEpochs: 2, accelerator: 'cpu' });
  await trainer.fit(model, data);

  writeFileSync(inScratch('run.yaml'), 'seed_everything: 7\ntrainer:\n  max_epochs: 9\nmodel:\n  lr: 1e-2\n');
  const checkpoint = 'lightning_logs/version_0/checkpoints/epoch=1-step=6.ckpt';
  expect(fulmen(`fit --trainer.maxEpochs=2 ${SMALL} -c run.yaml -o fit.json`)).toEqual({
    status: 0,
    stdout: saying(`Finished at step 6. Checkpoint: ${inScratch(checkpoint)}`),
    stderr: '',
  });
  expect(JSON.parse(textOf('fit.json'))).toMatchObject({ status: 'finished', steps: 6 });
  assertClose(await weightsIn(checkpoint), model.stateDict());

  const saved = 'lightning_logs/version_0/config.yaml';
  expect(fulmen(`fit $line --config ${saved}`).status).toBe(0);
  assertClose(await weightsIn(checkpoint.replace('_0', '_1')), model.stateDict());
  expect(textOf(saved.replace('_0', '_1'))).toBe(textOf(saved));

  expect(fulmen(`test $line --ckpt_path ${checkpoint} -o test.json`)).toMatchObject({
    status: 0,
    stdout: saying('test_loss'),
  });
  assertClose(JSON.parse(textOf('test.json')), await trainer.test(model, data));
  expect(JSON.parse(fulmen(`inspect ${checkpoint} --json`).stdout)).toMatchObject({
    writer: 'fulmen',
    globalStep: 6,
    resumable: true,
    hyperParameters: { hidden_size: 3, lr: 0.01 },
    elements: 13,
    optimizers: [[{ lr: 0.01, params: 4 }]],
  });
});

test('--print-config prints what would be saved, and runs nothing', () => {
  expect(fulmen('validate $line --print_config --trainer.max_epochs 2', { PL_GLOBAL_SEED: '5' })).toEqual({
    status: 0,
    stdout: 'seedEverything: 5\ntrainer:\n  maxEpochs: 2\n',
    stderr: '',
  });
  expect(readdirSync(inScratch())).toEqual([]);
});

test.each(['ddp', 'ddp_spawn'])(
  'under %s, a piped config reaches every rank and rank 0 writes all samples',
  (strategy) => {
    const config = `<(echo 'trainer: {devices: 2, strategy: ${strategy}}')`;
    expect(fulmen(`predict ${SMALL} -c ${config} -o out.jsonl`)).toMatchObject({
      status: 0,
      stdout: saying('out.jsonl'),
    });
    const rows = textOf('out.jsonl').trimEnd().split('\n');
    expect(rows.map((row) => (JSON.parse(row) as { x: number }).x * 8)).toEqual([
      0, 1, 2, 3, 4, 5, 6, 7, 8, 9,
    ]);
    expect(readdirSync(inScratch('lightning_logs'))).toEqual(['version_0']);
  },
);

test('an optimizer and a scheduler from the command line reach spawned ranks', async () => {
  const optimizer = '--optimizer Adam --optimizer.lr 0.01 --lr-scheduler StepLR --lr-scheduler.step_size 1';
  const trained = async (strategy: string) => {
    const trainer = `--trainer.strategy ${strategy} --trainer.devices 2 --trainer.maxEpochs 2`;
    expect(fulmen(`fit ${SMALL} ${optimizer} ${trainer} --seed-everything 1 -o fit.json`)).toMatchObject({
      status: 0,
      stderr: '',
    });
    return torch.load<Checkpoint>(
      (JSON.parse(textOf('fit.json')) as { checkpointPath: string }).checkpointPath,
    );
  };
  const spawned = await trained('ddp_spawn');
  expect(spawned.lr_schedulers).toMatchObject([{ step_size: 1, base_lrs: [0.01] }]);
  assertClose(spawned.state_dict, (await trained('ddp')).state_dict, { rtol: 0, atol: 0 });
});

describe('the exit status', () => {
  const mishap = (what: string) =>
    `${SMALL} --trainer.callbacks+ Mishap --trainer.callbacks.what_happens ${what}`;

  test.each([
    ['fit --help', 0, ''],
    ['', 2, 'Usage: fulmen'],
    ['fitt', 2, 'Did you mean fit?'],
    ['fit', 2, "missing required argument 'module'"],
    ['fit $line --model.lr', 2, 'fulmen fit: --model.lr needs a value'],
    ['fit $line --config none.yaml', 2, "cannot read the config 'none.yaml'"],
    ['inspect .', 2, "there is no file '.'"],
    ['inspect none.ckpt', 2, "there is no file 'none.ckpt'"],
  ])('of `fulmen %s` is %i, even without libtorch', (words, status, message) => {
    expect(fulmen(words, { LIBTORCH: inScratch() })).toMatchObject({ status, stderr: saying(message) });
  });

  test("is 1 when the user's code throws, and the user's config.yaml is left alone", () => {
    writeFileSync(inScratch('config.yaml'), 'model: {hiddenSize: 1}');
    const { status, stderr } = fulmen(`fit ${mishap('throw')} --trainer.logger no -c config.yaml`);
    expect(status).toBe(1);
    expect(stderr).toMatch(/never mentions 'hiddenSize'. Did you mean 'hidden_size'[^]*a mishap\n.*line\.ts/);
    expect(textOf('config.yaml')).toBe('model: {hiddenSize: 1}');
    expect(textOf('config-1.yaml')).toContain('hidden_size: 3');
  });

  test('is 1 when a hook never settles', () => {
    expect(fulmen(`test ${mishap('stall')}`)).toMatchObject({
      status: 1,
      stderr: saying('nothing can settle'),
    });
  });

  test('is 143 when SIGTERM stops two ranks, which leave a checkpoint', () => {
    expect(fulmen(`fit ${mishap('SIGTERM')} --trainer.devices 2`)).toEqual({
      status: 143,
      stdout: saying('Stopped at step'),
      stderr: '',
    });
    expect(existsSync(inScratch('lightning_logs/version_0/checkpoints/interrupted.ckpt'))).toBe(true);
  });

  test('is 130 when SIGINT stops a test, which writes no result', () => {
    expect(fulmen(`test ${mishap('SIGINT')} -o test.json`)).toMatchObject({
      status: 130,
      stderr: saying('stopped'),
    });
    expect(existsSync(inScratch('test.json'))).toBe(false);
  });
});
