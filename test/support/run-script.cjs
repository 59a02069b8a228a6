// Runs the TypeScript file that is its first argument as CommonJS, which is how jest runs the files that it imports.
require('tsx/cjs');
require(process.argv[2]);
