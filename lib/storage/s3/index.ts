// S3, which loads when an `s3://` URL is first used.
import { deferExports } from '../../common/lazy';

deferExports(module);
export { s3Store } from './store';
