// What loads on first use. Jest's `require` loads everything at once, so these run in a process of their own.
import { execFileSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { pathToFileURL } from 'node:url';
import { distributions, metrics, nn, optim, serialize, torch } from 'fulmen';
import { builtInName } from '#lib/serialization/built-ins';
import { useScratch } from '../support/scratch';

const scratch = useScratch();
const DEFERRED =
  /dist\/(distributions\/index|optim\/muon|metrics\/index|optim\/lr-scheduler\/index|trainer\/job\/training-job|nn\/utils\/parametrize|tensor\/autograd\/gradcheck|fabric\/lifecycle|service\/predictor\/host)\.js$/;

/** What an ES module prints after it has imported `names` from Fulmen. `loaded()` lists the deferred files so far. */
function printedBy(names: string, body: string): unknown {
  const source = `
    import { createRequire } from 'node:module';
    import { ${names} } from '${pathToFileURL(require.resolve('fulmen')).href}';
    const loaded = () => Object.keys(createRequire(import.meta.url).cache).flatMap((file) => ${DEFERRED}.exec(file)?.[1] ?? []);
    console.log(JSON.stringify(await (async () => { ${body} })()));`;
  return JSON.parse(
    execFileSync(process.execPath, ['--input-type=module', '-e', source], {
      encoding: 'utf8',
      env: process.env,
    }),
  );
}

test('an import loads a deferred file only when one of its names is read', () => {
  const body =
    'return [loaded(), optim.Muon.name, loaded(), new distributions.Normal(2, 1).mean.item(), loaded()]';
  expect(printedBy('distributions, optim', body)).toEqual([
    [],
    'Muon',
    ['optim/muon'],
    2,
    ['optim/muon', 'distributions/index'],
  ]);
});

test('a process that has read none of those names can receive their instances', async () => {
  const layer = nn.utils.parametrizations.weightNorm(new nn.Linear(2, 2));
  const sent = [
    layer,
    new optim.NAdam(layer.parameters()),
    new metrics.R2Score(),
    new distributions.Normal(0, 1),
  ];
  writeFileSync(scratch('sent'), await serialize(sent));
  const body = `
    const received = await deserialize((await import('node:fs')).readFileSync(${JSON.stringify(scratch('sent'))}));
    return [received.map((each) => each.constructor.name), received[0].weight.tolist()]`;
  expect(printedBy('deserialize', body)).toEqual([
    ['Linear', 'NAdam', 'R2Score', 'Normal'],
    layer.weight.tolist(),
  ]);
});

test('every class of the namespaces that defer is registered to travel', () => {
  const members = [optim, optim.lrScheduler, metrics, torch.distributions].flatMap((each) =>
    Object.entries<unknown>(each),
  );
  const classes = members.filter(([name, member]) => /^[A-Z]/.test(name) && typeof member === 'function');
  expect(classes.filter(([, member]) => !builtInName(member)).map(([name]) => name)).toEqual([]);
});
