import { writeFileSync } from 'node:fs';
import fc from 'fast-check';
import { readConfig } from '#lib/cli/config/read';
import { parseValue, parseYaml } from '#lib/cli/config/yaml';
import { formatYaml } from '#lib/serialization/yaml';
import { useScratch } from '../support/scratch';

const inScratch = useScratch();

/** The config of `fulmen fit` with files of these contents, and flags written as `name=text`. */
function configOf(contents: (string | Buffer)[], ...flags: string[]) {
  const files = contents.map((content, index) => {
    writeFileSync(inScratch(`${index}.yaml`), content);
    return inScratch(`${index}.yaml`);
  });
  const settings = flags.map((flag) => ({ name: flag.split('=')[0], text: flag.replace(/^.*?=/, '') }));
  return readConfig('fit', files, settings);
}

describe('a value', () => {
  test.each<[string, unknown]>([
    ['1e-3', 0.001],
    ['3E-4', 0.0003],
    ['.5', 0.5],
    ['-1', -1],
    ['1.0', 1],
    ['10_000', 10_000],
    ['9007199254740993', 9007199254740993n],
    ['-inf', -Infinity],
    ['Infinity', Infinity],
    ['NaN', NaN],
    ['None', null],
    ['null', null],
    ['~', null],
    ['none', 'none'],
    ['yes', true],
    ['True', true],
    ['OFF', false],
    ['n', 'n'],
    ['"no"', 'no'],
    ['16-mixed', '16-mixed'],
    ['00:01:30:00', '00:01:30:00'],
    ['2024-01-02', '2024-01-02'],
    ['0,1', '0,1'],
    ['[0, 1]', [0, 1]],
    ['(0.9, 0.999)', [0.9, 0.999]],
    ['{no: yes, y: 1}', { no: true, y: 1 }],
    ['{"a":1}', { a: 1 }],
  ])('%s reads the same in a file and after a flag', (text, value) => {
    expect(parseYaml('file', `key: ${text}`)).toEqual({ key: value });
    expect(parseValue(text, [])).toEqual(value);
  });

  test.each([
    '',
    '-',
    'a: b',
    '#1',
    '1 # 2',
    '{epoch}',
    '{epoch:02d}-{val_loss:.2f}',
    '[a] b',
    '*x',
    "it's",
    '(a)',
  ])('the text %j stays text after a flag', (text) => expect(parseValue(text, [])).toBe(text));

  test('survives being written and read', () => {
    const spellings = fc.constantFrom('yes', 'None', '1.0', '1_000', 'inf', '(1, 2)', '1e-3', 'on', 'a\r\nb');
    const key = fc.oneof(spellings, fc.string());
    const values = fc.dictionary(
      key,
      fc.oneof(spellings, fc.jsonValue({ maxDepth: 2 }), fc.double(), fc.constant(1e20)),
    );
    const survives = (value: unknown) => expect(parseYaml('file', formatYaml(value))).toEqual(value);
    fc.assert(fc.property(values, survives), { seed: 1, numRuns: 300 });
  });

  test('1.0 is all of the batches, and 1 is one', () => {
    const text = 'trainer:\n  limit_train_batches: 1.0\n  limit_val_batches: 1\n  val_check_interval: 1.0';
    expect(configOf([text], 'trainer.overfitBatches=1.0', 'model.limitValBatches=1.0')).toEqual({
      trainer: {
        limitTrainBatches: Infinity,
        limitValBatches: 1,
        valCheckInterval: null,
        overfitBatches: Infinity,
      },
      model: { limitValBatches: 1 },
    });
  });
});

describe('a file', () => {
  const text = '# Größe\ntrainer:\n  max_epochs: 3\nmodel:\n  name: Größe\n  lr: 1e-3\n';

  test.each<[string, string | Buffer]>([
    ['a BOM and CRLF', `\uFEFF${text.replaceAll('\n', '\r\n')}`],
    ['CR', text.replaceAll('\n', '\r')],
    ['UTF-16', Buffer.from(`\uFEFF${text}`, 'utf16le')],
    ['big-endian UTF-16', Buffer.from(`\uFEFF${text}`, 'utf16le').swap16()],
    ['a Latin-1 comment', Buffer.concat([Buffer.from('# Größe\n', 'latin1'), Buffer.from(text)])],
    ['document markers', `---\n${text}---\n`],
    ['dotted keys and anchors', 'trainer.max_epochs: 3\nmodel:\n  <<: &a {lr: 1e-3}\n  name: Größe'],
    [
      'a section for each command',
      `${text.replace('3', '9')}fit: {trainer: {maxEpochs: 3}}\ntest: {model: {lr: 1}}`,
    ],
  ])('may have %s', (_, content) => {
    expect(configOf([content])).toEqual({ trainer: { maxEpochs: 3 }, model: { name: 'Größe', lr: 0.001 } });
  });

  test.each<[string | Buffer, RegExp]>([
    ['model:\n\tlr: 1', /0\.yaml.*Tabs.*line 2/],
    ['model: {lr: 1}\nmodel: {lr: 2}', /unique.*line 2/],
    ['model:\n  lr:0.1', /model must hold .* space after the colon/],
    ['\n', /it is empty/],
    ['trainner: {}', /unknown setting 'trainner'. Did you mean 'trainer'/],
    ['seed_everything: 1.5', /seedEverything must be a whole number/],
    ['model: {}\n---\ndata: {}', /several documents/],
    ['model: &a {a: *a}', /refers to itself/],
    ['model: !!python/object:os.system {}', /Unresolved tag/],
    [Buffer.from('model: {name: Größe}', 'latin1'), /line 1 is not UTF-8/],
    [' '.repeat(2 ** 20 + 1), /larger than the limit/],
  ])('is refused with the cause (%#)', (content, message) => {
    expect(() => configOf([content])).toThrow(message);
  });

  test('may name a file for a section', () => {
    writeFileSync(inScratch('trainer.yaml'), 'max_epochs: 2');
    expect(configOf(['trainer: trainer.yaml'])).toEqual({ trainer: { maxEpochs: 2 } });
  });
});

describe('settings', () => {
  test("later ones win in any spelling, and the user's names stay", () => {
    const first =
      'ckpt_path: a\ntrainer: {max_epochs: 1, devices: 2}\nmodel: {hidden_size: 1, net: {n_in: 1, sizes: [1, 2]}}';
    const flags = [
      'ckpt-path=b',
      'trainer.max-epochs=3',
      'model.net.n_in=5',
      'model.net.sizes.1=7',
      'model.hiddenSize=2',
    ];
    expect(configOf([first, 'trainer: {maxEpochs: 2}\nmodel:'], ...flags)).toEqual({
      ckptPath: 'b',
      trainer: { maxEpochs: 3, devices: 2 },
      model: { hidden_size: 1, hiddenSize: 2, net: { n_in: 5, sizes: [1, 7] } },
    });
  });

  test('a list of classes grows with +, and arguments go to its last', () => {
    const file = 'trainer:\n  callbacks:\n    - {class_path: a.Timer, init_args: {verbose: no}}';
    const flags = [
      'trainer.callbacks+=EarlyStopping',
      'trainer.callbacks.patience=5',
      'trainer.strategy=ddp',
    ];
    expect(configOf([file], ...flags, 'trainer.callbacks.init_args.mode=max').trainer).toEqual({
      callbacks: [
        { classPath: 'a.Timer', initArgs: { verbose: false } },
        { classPath: 'EarlyStopping', initArgs: { patience: 5, mode: 'max' } },
      ],
      strategy: 'ddp',
    });
  });

  test('naming another class drops the arguments of the first', () => {
    const file = 'optimizer: {class_path: torch.optim.SGD, init_args: {momentum: 0.9}}';
    expect(configOf([file], 'optimizer=SGD').optimizer).toEqual({
      classPath: 'SGD',
      initArgs: { momentum: 0.9 },
    });
    expect(configOf([file], 'optimizer=Adam').optimizer).toEqual({ classPath: 'Adam' });
  });

  test('__proto__ is a name like any other', () => {
    const { model } = configOf([], 'model.__proto__.polluted=1');
    expect(Object.entries(model!)).toEqual([['__proto__', { polluted: 1 }]]);
    expect('polluted' in {}).toBe(false);
  });
});

test('null removes the optimizer and the scheduler of an earlier file, but an empty section removes nothing', () => {
  const first = 'model: { lr: 2 }\noptimizer: Adam\nlr_scheduler: StepLR';
  expect(configOf([first, 'model:\nlr_scheduler: null'], 'optimizer=null')).toEqual({
    model: { lr: 2 },
    optimizer: null,
    lrScheduler: null,
  });
});
