// A registry on loopback that holds a release. Other packages come through it from the registry that npm is set to.
import { execFileSync, fork } from 'node:child_process';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { createServer, type AddressInfo } from 'node:net';
import path from 'node:path';
import { packageRoot } from '#lib/runtime/index';
import { run } from '#lib/runtime/setup/programs';
import { temporaryFolder } from '../support/temporary';
import { installTools } from '../support/tools';

async function freePort(): Promise<number> {
  const probe = createServer().listen(0, '127.0.0.1');
  await once(probe, 'listening');
  const { port } = probe.address() as AddressInfo;
  await once(probe.close(), 'close');
  return port;
}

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

/** Starts the registry, which ends with this process, publishes the release in `folder`, and returns its URL. */
export async function registryWith(folder: string): Promise<string> {
  const address = await startVerdaccio();
  const url = `http://${address}/`;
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
