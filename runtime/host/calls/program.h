/* A kernel of the target `library`, as gen/library/replay/program.lua writes it: calls of libopforge, and between them
   the statements that no op computes. */
#ifndef OPF_HOST_CALLS_PROGRAM_H
#define OPF_HOST_CALLS_PROGRAM_H

#include "opf_host.h"
#include "opf_library.h"

/* Floats are held as doubles, and all else as int64_t: an f16 as its bits. */
typedef union {
  double real;
  int64_t whole;
} cell;

/* `mask` is 0 if one value stands for a whole block. */
typedef struct {
  cell *at;
  int mask;
} operand;

typedef void (*primitive)(cell *results, operand first, operand second, int count);

typedef enum { CONSTANT, VARIABLE, COUNTER, LOAD, CAST, SELECT, PRIMITIVE } node_kind;

typedef struct {
  node_kind kind;
  opf_element type;
  cell literal; /* a value, or the number of a loop or slot */
  int operands[3];
  primitive apply;
  uint64_t loops; /* a bit for each that it varies with */
} node;

enum { MOST_LOOPS = 64 };

typedef enum { LAST, SUM, PRODUCT, MAXIMUM, MINIMUM } reducer;
typedef enum { PLAIN, RUNNING, RANKING } ordering;

/* Where `condition` holds, `value` joins the element of the target at `address`. */
typedef struct {
  int target;
  reducer reducer;
  ordering ordering; /* along the last loop */
  int loop_count, node_count;
  int64_t *extents;
  node *nodes;
  int address, value, condition;
} statement;

typedef enum { CALL, FORMULA, COPY, NEW, RELEASE, CHECK, DRAW, SCAN } action;

typedef struct instruction instruction;

typedef struct {
  int count;
  instruction *at;
} block;

struct instruction {
  action action;
  int step; /* under which it is timed, or -1 */
  int slot;
  int64_t number; /* the source of a copy, a status, the draws before a call, the length of a scan, or a distribution */
  double spread;
  opf_request request; /* without its tensors */
  int *sources, *targets;
  statement statement;
  block body;
};

typedef enum { TEMPORARY, FIELD, OPTIMIZER, DATA, SEED, STEP } place;
enum { NORMAL, UNIFORM };

typedef struct {
  opf_tensor like;
  place place;
  int64_t offset;
} slot;

typedef struct {
  opf_kernel kernel;
  int threads, slot_count, widest_call;
  size_t optimizer_size;
  slot *slots;
  block entries[OPF_ENTRIES];
} program;

/* Zeros. The program ends if there is no memory. */
void *allocate(size_t count, size_t size);

static inline bool is_real(opf_element type) { return type == OPF_TYPE_F32 || type == OPF_TYPE_F64; }

/* Null for an unknown name. */
primitive primitive_named(const char *name, opf_element operand_type);
void run_statement(const statement *run, const opf_tensor *tensors, int64_t counter);

/* Gives its kernel the functions that run it. */
void make_runnable(program *read);

#endif
