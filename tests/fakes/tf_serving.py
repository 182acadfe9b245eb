"""Parses a model status as a typed TF Serving client does, following get_model_status.proto."""

from google.protobuf import descriptor_pb2, json_format, message_factory, text_format

_SCHEMA = """
name: "model_status.proto" syntax: "proto3"
message_type {
  name: "Status"
  enum_type { name: "Code" value { name: "OK" number: 0 } }
  field { name: "error_code" number: 1 type: TYPE_ENUM type_name: "Code" }
  field { name: "error_message" number: 2 type: TYPE_STRING }
}
message_type {
  name: "VersionStatus"
  enum_type {
    name: "State" value { name: "UNKNOWN" number: 0 } value { name: "AVAILABLE" number: 30 }
  }
  field { name: "version" number: 1 type: TYPE_INT64 }
  field { name: "state" number: 2 type: TYPE_ENUM type_name: "State" }
  field { name: "status" number: 3 type: TYPE_MESSAGE type_name: "Status" }
}
message_type {
  name: "Response"
  field {
    name: "model_version_status" number: 1 label: LABEL_REPEATED
    type: TYPE_MESSAGE type_name: "VersionStatus"
  }
}
"""
_MESSAGES = message_factory.GetMessages(
    [text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto())]
)


def parse_model_status(text, **options):
    return json_format.Parse(text, _MESSAGES["Response"](), **options)
