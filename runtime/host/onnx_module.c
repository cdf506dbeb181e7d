/* What the generator needs for ONNX files, as a Lua module: protobuf messages as tables, and a hash of bulk data. */
#include "onnx.pb-c.h"
#include "opf_kernel.h"
#include <lauxlib.h>
#include <lua.h>
#include <stdlib.h>

/* Messages are unpacked by recursion, so a file that nests without end is stopped by the depth of the stack. */
enum { MOST_STACK_BYTES = 1 << 16, MOST_ALLOCATIONS = 4000000, LUA_SLOTS_PER_MESSAGE = 8 };

/* `count` lies on the stack, where unpacking began. */
static void *allocate(void *count, size_t bytes) {
  const char here = 0;
  const int is_too_deep = llabs((long long)((intptr_t)count - (intptr_t)&here)) > MOST_STACK_BYTES;
  return is_too_deep || ++*(size_t *)count > MOST_ALLOCATIONS ? NULL : malloc(bytes ? bytes : 1);
}

static void release(void *count, void *memory) {
  (void)count;
  free(memory);
}

static size_t width_of(ProtobufCType type) {
  const int is_narrow = type == PROTOBUF_C_TYPE_INT32 || type == PROTOBUF_C_TYPE_FLOAT || type == PROTOBUF_C_TYPE_ENUM;
  return type == PROTOBUF_C_TYPE_BYTES ? sizeof(ProtobufCBinaryData) : is_narrow ? 4 : 8;
}

static int is_pointer(ProtobufCType type) { return type == PROTOBUF_C_TYPE_STRING || type == PROTOBUF_C_TYPE_MESSAGE; }

static void push_message(lua_State *lua, const ProtobufCMessage *message);

/* NOLINTBEGIN(misc-no-recursion): the allocator has limited the depth. */
static void push_value(lua_State *lua, ProtobufCType type, const void *value) {
  if (type == PROTOBUF_C_TYPE_MESSAGE) {
    push_message(lua, *(const ProtobufCMessage *const *)value);
  } else if (type == PROTOBUF_C_TYPE_STRING) {
    lua_pushstring(lua, *(const char *const *)value);
  } else if (type == PROTOBUF_C_TYPE_BYTES) {
    const ProtobufCBinaryData *bytes = value;
    lua_pushlstring(lua, (const char *)bytes->data, bytes->len);
  } else if (type == PROTOBUF_C_TYPE_FLOAT) {
    lua_pushnumber(lua, *(const float *)value);
  } else {
    lua_pushinteger(lua, width_of(type) == 4 ? *(const int32_t *)value : *(const int64_t *)value);
  }
}

/* Repeated numbers may be millions, so they come as a string of their bytes. */
static void push_repeated(lua_State *lua, ProtobufCType type, const char *values, size_t count) {
  const size_t width = is_pointer(type) ? sizeof(void *) : width_of(type);
  if (!is_pointer(type) && type != PROTOBUF_C_TYPE_BYTES) {
    lua_pushlstring(lua, values, count * width);
    return;
  }
  lua_createtable(lua, (int)count, 0);
  for (size_t position = 0; position < count; position++) {
    push_value(lua, type, values + position * width);
    lua_rawseti(lua, -2, (lua_Integer)position + 1);
  }
}

static void push_field(lua_State *lua, const char *message, const ProtobufCFieldDescriptor *field) {
  const void *member = message + field->offset;
  const void *quantifier = message + field->quantifier_offset;
  if (field->label == PROTOBUF_C_LABEL_REPEATED) {
    push_repeated(lua, field->type, *(const char *const *)member, *(const size_t *)quantifier);
  } else if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF ? *(const uint32_t *)quantifier == field->id
             : is_pointer(field->type)                  ? *(const void *const *)member != NULL
                                                        : *(const protobuf_c_boolean *)quantifier) {
    push_value(lua, field->type, member);
  } else {
    lua_pushnil(lua);
  }
}

/* Fields that are newer than the schema stand in `newer`, each with its number and its bytes. */
static void push_message(lua_State *lua, const ProtobufCMessage *message) {
  luaL_checkstack(lua, LUA_SLOTS_PER_MESSAGE, NULL);
  lua_newtable(lua);
  for (unsigned position = 0; position < message->descriptor->n_fields; position++) {
    push_field(lua, (const char *)message, &message->descriptor->fields[position]);
    lua_setfield(lua, -2, message->descriptor->fields[position].name);
  }
  lua_newtable(lua);
  for (unsigned position = 0; position < message->n_unknown_fields; position++) {
    const ProtobufCMessageUnknownField *field = &message->unknown_fields[position];
    size_t prefix = 0;
    while (field->wire_type == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED && field->data[prefix++] & 0x80) {
    }
    lua_newtable(lua);
    lua_pushinteger(lua, field->tag);
    lua_setfield(lua, -2, "number");
    lua_pushlstring(lua, (const char *)field->data + prefix, field->len - prefix);
    lua_setfield(lua, -2, "bytes");
    lua_rawseti(lua, -2, (lua_Integer)position + 1);
  }
  lua_setfield(lua, -2, "newer");
}
/* NOLINTEND(misc-no-recursion) */

static int decode(lua_State *lua) {
  static const char *const names[] = {"model", "tensor", "attribute", NULL};
  const ProtobufCMessageDescriptor *const descriptors[] = {
      &onnx__model_proto__descriptor, &onnx__tensor_proto__descriptor, &onnx__attribute_proto__descriptor};
  size_t length = 0;
  const int kind = luaL_checkoption(lua, 1, NULL, names);
  const char *bytes = luaL_checklstring(lua, 2, &length);
  size_t allocations = 0;
  ProtobufCAllocator allocator = {allocate, release, &allocations};
  ProtobufCMessage *message = protobuf_c_message_unpack(descriptors[kind], &allocator, length, (const uint8_t *)bytes);
  if (!message) {
    lua_pushnil(lua);
    lua_pushboolean(lua, allocations > MOST_ALLOCATIONS);
    return 2;
  }
  push_message(lua, message);
  protobuf_c_message_free_unpacked(message, &allocator);
  return 1;
}

/* Weights files hold its results, so it must never change. */
static int hash(lua_State *lua) {
  size_t length = 0;
  const char *bytes = luaL_checklstring(lua, 1, &length);
  uint64_t state = opf_mix(length + 1);
  for (size_t first = 0; first < length; first += sizeof state) {
    uint64_t word = 0;
    memcpy(&word, bytes + first, length - first < sizeof word ? length - first : sizeof word);
    state = opf_mix(state + word) + 1;
  }
  lua_pushinteger(lua, (lua_Integer)state);
  return 1;
}

static int real_path(lua_State *lua) {
  char *resolved = realpath(luaL_checkstring(lua, 1), NULL);
  lua_pushstring(lua, resolved);
  free(resolved);
  return 1;
}

int luaopen_onnx_module(lua_State *lua) {
  static const luaL_Reg functions[] = {{"decode", decode}, {"hash", hash}, {"real_path", real_path}, {NULL, NULL}};
  luaL_newlib(lua, functions);
  return 1;
}
