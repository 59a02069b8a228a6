// Runs the TypeScript file that is its first argument as CommonJS, which is how jest runs the files that it imports.
// Fulmen is loaded first, because tsx would take a while to find that its hundreds of files need no compiling.
require('fulmen');
require('tsx/cjs');
require(process.argv[2]);
