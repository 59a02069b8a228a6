import { writeFileSync } from 'node:fs';
import { CSVLogger } from 'fulmen';
import { awkwardNumbers, awkwardTexts } from '../serialization/awkward-yaml';
import { runPython } from '../support/python';
import { useScratch } from '../support/scratch';

const scratch = useScratch();

test('PyYAML reads every key and value of hparams.yaml as it was logged', async () => {
  const logger = new CSVLogger(scratch());
  const texts = Object.fromEntries(awkwardTexts.map((text) => [text, text]));
  await logger.logHyperparams({ texts, numbers: awkwardNumbers });
  writeFileSync(scratch('numbers'), Float64Array.from(awkwardNumbers));
  const script = `
import array, json, sys, yaml
read = yaml.safe_load(open(sys.argv[1], encoding='utf8'))
assert repr(array.array('d', read['numbers'])) == repr(array.array('d', open(sys.argv[2], 'rb').read()))
print(json.dumps(list(read['texts'].items())))`;
  const pairs: unknown = JSON.parse(
    runPython('-c', script, `${logger.logDir}/hparams.yaml`, scratch('numbers')),
  );
  expect(pairs).toEqual(Object.entries(texts));
});
