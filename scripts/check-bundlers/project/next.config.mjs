import fulmen from 'fulmen/bundler';

const config = { output: 'standalone', typescript: { ignoreBuildErrors: true } };

export default process.env.NO_PLUGIN
  ? { ...config, serverExternalPackages: ['fulmen'] }
  : fulmen.next(config);
