// A registry on loopback that holds a release. Other packages come through it from the registry that npm is set to.
import { execFileSync, fork } from 'node:child_process';
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import { packageRoot } from '#lib/runtime/index';
import { run } from '#lib/runtime/setup/programs';
import { freePort } from '../support/ports';
import { temporaryFolder } from '../support/temporary';
import { installTools } from '../support/tools';

async function startVerdaccio(): Promise<string> {
  const tools = await installTools('verdaccio', 'verdaccio@6.8.0');
  const address = `127.0.0.1:${await freePort()}`;
  const config = path.join(temporaryFolder(), 'config.yaml');
  const settings = {
    storage: 'storage',
    auth: { htpasswd: { file: 'htpasswd' } },
    max_body_size: '300mb',
    web: { enable: false },
    log: { type: 'stdout', level: 'fatal' },
    uplinks: {
      upstream: { url: execFileSync('npm', ['config', 'get', 'registry'], { encoding: 'utf8' }).trim() },
    },
    packages: {
      'fulmen*': { access: '$all', publish: '$all' },
      '**': { access: '$all', proxy: 'upstream' },
    },
  };
  writeFileSync(config, JSON.stringify(settings));

  const args = ['--config', config, '--listen', address];
  const server = fork(path.join(tools, 'verdaccio/bin/verdaccio'), args, { execArgv: [] });
  process.once('exit', () => server.kill());
  const ended = once(server, 'exit').then(() =>
    Promise.reject(new Error('Verdaccio ended before it listened.')),
  );
  await Promise.race([once(server, 'message'), ended]);
  server.channel?.unref();
  server.unref();
  return address;
}

/** The request of `npm publish`, which would first spend a minute unpacking a runtime package to list its files. */
async function upload(registry: string, tarball: string): Promise<void> {
  const text = execFileSync('tar', ['-xzOf', tarball, '--occurrence', 'package/package.json'], {
    encoding: 'utf8',
  });
  const manifest = JSON.parse(text) as { name: string; version: string };
  const { name, version } = manifest;
  const [file, bytes] = [path.basename(tarball), readFileSync(tarball)];
  const dist = {
    tarball: `${registry}${name}/-/${file}`,
    shasum: createHash('sha1').update(bytes).digest('hex'),
    integrity: `sha512-${createHash('sha512').update(bytes).digest('base64')}`,
  };
  const response = await fetch(registry + name, {
    method: 'PUT',
    headers: { 'content-type': 'application/json' },
    body: JSON.stringify({
      name,
      'dist-tags': { latest: version },
      versions: { [version]: { ...manifest, dist } },
      _attachments: { [file]: { data: bytes.toString('base64'), length: bytes.length } },
    }),
  });
  if (!response.ok) throw new Error(`The registry refused ${file}: ${await response.text()}`);
}

/** Starts the registry, which ends with this process, publishes the release in `folder`, and returns its URL. */
export async function registryWith(folder: string): Promise<string> {
  const address = await startVerdaccio();
  const url = `http://${address}/`;
  const runtimes = readdirSync(folder).filter((file) => file.startsWith('fulmen-runtime-'));
  for (const file of runtimes) await upload(url, path.join(folder, file));
  // npm publishes nothing without a token, and this registry takes any.
  const options = [
    `--registry=${url}`,
    `--//${address}/:_authToken=none`,
    `--cache=${temporaryFolder()}`,
    '--loglevel=error',
  ];
  await run([path.join(packageRoot, 'scripts', 'release', 'publish.sh'), folder, ...options]);
  return url;
}
