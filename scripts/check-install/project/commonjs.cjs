const fit = require('./fit.cjs');

fit(require('fulmen')).then((slope) => console.log(`slope ${slope.toFixed(2)}`));
