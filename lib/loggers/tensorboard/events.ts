// TensorBoard's event files: protocol buffers, each framed by its length and two checksums.
import { createRequire } from 'node:module';
import type * as Protobuf from 'protobufjs';

/** The fields that are written here, with the numbers that TensorBoard gives them. */
const SCHEMA = `
  syntax = "proto2";
  message Event { optional double wallTime = 1; optional int64 step = 2; optional string fileVersion = 3; optional Summary summary = 5; }
  message Summary { repeated Value value = 1; }
  message Value {
    optional string tag = 1; optional float simpleValue = 2; optional Image image = 4; optional Histogram histo = 5;
    optional Tensor tensor = 8; optional Metadata metadata = 9;
  }
  message Image { optional int32 height = 1; optional int32 width = 2; optional int32 colorspace = 3; optional bytes png = 4; }
  message Histogram {
    optional double min = 1; optional double max = 2; optional double num = 3; optional double sum = 4; optional double sumSquares = 5;
    repeated double bucketLimit = 6 [packed = true]; repeated double bucket = 7 [packed = true];
  }
  message Tensor { optional int32 dtype = 1; optional Shape shape = 2; repeated string stringVal = 8; }
  message Shape { repeated Dimension dim = 2; }
  message Dimension { optional int64 size = 1; }
  message Metadata { optional PluginData pluginData = 1; }
  message PluginData { optional string pluginName = 1; optional bytes content = 2; }

  message Hparams { optional Experiment experiment = 2; optional SessionStart start = 3; optional SessionEnd end = 4; }
  message Experiment { repeated HparamInfo hparamInfos = 4; repeated MetricInfo metricInfos = 5; }
  message HparamInfo { optional string name = 1; optional int32 type = 4; }
  message MetricInfo { optional MetricName name = 1; }
  message MetricName { optional string tag = 2; }
  message SessionStart { repeated HparamEntry hparams = 1; }
  message HparamEntry { optional string key = 1; optional HparamValue value = 2; }
  message HparamValue { optional double number = 2; optional string string = 3; optional bool boolean = 4; }
  message SessionEnd { optional int32 status = 1; }
`;

let schema: Protobuf.Root | undefined;

/** The bytes of `message`, an object with the fields that the schema gives `type`. */
export function encode(type: 'Event' | 'Hparams', message: Record<string, unknown>): Uint8Array {
  schema ??= (createRequire(__filename)('protobufjs') as typeof Protobuf).parse(SCHEMA).root;
  return schema.lookupType(type).encode(message).finish();
}

/** One record of an event file. */
export function eventRecord(event: Record<string, unknown>): Buffer {
  const data = encode('Event', event);
  const record = Buffer.allocUnsafe(12 + data.length + 4);
  record.writeBigUInt64LE(BigInt(data.length));
  record.writeUInt32LE(maskedChecksum(record.subarray(0, 8)), 8);
  record.set(data, 12);
  record.writeUInt32LE(maskedChecksum(data), 12 + data.length);
  return record;
}

/** CRC-32C, which is not the polynomial that `node:zlib` has. */
const CRC_TABLE = Uint32Array.from({ length: 256 }, (_, byte) => {
  let crc = byte;
  for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (crc & 1 ? 0x82f63b78 : 0);
  return crc;
});

function maskedChecksum(bytes: Uint8Array): number {
  let crc = ~0;
  for (let i = 0; i < bytes.length; i++) crc = CRC_TABLE[(crc ^ bytes[i]) & 0xff] ^ (crc >>> 8);
  crc = ~crc;
  return (((crc >>> 15) | (crc << 17)) + 0xa282ead8) >>> 0;
}
