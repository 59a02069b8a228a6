// What a Tokenizer does its work with, loaded when the first one is made.
import { deferExports } from '../../common/lazy';

deferExports(module);
export { withTokens, withTokensOf } from './added-tokens';
export { renderChat } from './chat-template';
export { contentOf, ROLES } from './definition';
export { Encoder } from './encoding';
export { readTokenizer, writeTokenizer } from './files';
export { listOf, pad, PAD_DEFAULTS } from './padding';
export { Pipeline } from './pipeline';
