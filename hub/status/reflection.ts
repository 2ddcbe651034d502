import type { Server } from "@grpc/grpc-js";
import { ReflectionService } from "@grpc/reflection";
import descriptor, { type IDescriptorProto, type IFileDescriptorProto } from "protobufjs/ext/descriptor/index.js";
import { loadAsWritten } from "../../proto/load.ts";

/** protobufjs gives no JSON names, and names a map's entry type in a way for which Go's clients refuse the file. */
function mend(message: IDescriptorProto): void {
  const nested = message.nestedType ?? [];
  for (const field of message.field ?? []) {
    const jsonName = (field.name ?? "").replace(/_(.)/g, (_, first: string) => first.toUpperCase());
    field.jsonName = jsonName;
    const entry = nested.find(({ name, options }) => options?.mapEntry && name === field.typeName);
    if (!entry) continue;
    entry.name = `${jsonName.charAt(0).toUpperCase()}${jsonName.slice(1)}Entry`;
    field.typeName = entry.name;
  }
  nested.forEach(mend);
}

function mended(bytes: Buffer): Buffer {
  const file = descriptor.FileDescriptorProto.decode(bytes);
  (file as IFileDescriptorProto).messageType?.forEach(mend);
  return Buffer.from(descriptor.FileDescriptorProto.encode(file).finish());
}

/** Lets clients such as grpcurl learn the services of these .proto files from the server. */
export function addReflection(server: Server, files: string[]): void {
  // Every message's definition carries the descriptors of all the files.
  const [message] = Object.values(loadAsWritten(files)).flatMap((each) =>
    each.format === "Protocol Buffer 3 DescriptorProto" ? [each] : [],
  );
  if (!message) throw new Error(`${files.join(", ")} define no message`);
  const fileDescriptorProtos = (message.fileDescriptorProtos as Buffer[]).map(mended);
  new ReflectionService({ all: { ...message, fileDescriptorProtos } as typeof message }).addToServer(server);
}
