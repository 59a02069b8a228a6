// Every rule, by the name of its operator. A new family is one file and one line here.
import type { Rule } from '../rule';
import { activations } from './activations';
import { arithmetic } from './arithmetic';
import { attention } from './attention';
import { bags } from './bags';
import { convolution } from './convolution';
import { creation } from './creation';
import { images } from './images';
import { indexing } from './indexing';
import { logic } from './logic';
import { losses } from './losses';
import { movement } from './movement';
import { normalization } from './normalization';
import { optimizers } from './optimizers';
import { ordering } from './ordering';
import { pooling } from './pooling';
import { products } from './products';
import { random } from './random';
import { recurrent } from './recurrent';
import { reductions } from './reductions';
import { resampling } from './resampling';
import { scaling } from './scaling';

export const RULES: ReadonlyMap<string, Rule<never>> = new Map(
  Object.entries({
    ...activations,
    ...arithmetic,
    ...attention,
    ...bags,
    ...convolution,
    ...creation,
    ...images,
    ...indexing,
    ...logic,
    ...losses,
    ...movement,
    ...normalization,
    ...optimizers,
    ...ordering,
    ...pooling,
    ...products,
    ...random,
    ...recurrent,
    ...reductions,
    ...resampling,
    ...scaling,
  }),
);
