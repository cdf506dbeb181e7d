/* The state and helpers that statement.c, load.c and scatter.c share. */
#ifndef OPF_STATEMENT_H
#define OPF_STATEMENT_H

#include "builder.h"

typedef struct loop_partition {
  int64_t starts[MAX_AXES], extents[MAX_AXES];
  struct loop_partition *next;
} loop_partition;

typedef struct statement {
  const value *name;
  reducer reducer_kind;
  const view *declared, *initial_value;
  int rank;
  loop_partition domain, current; /* `current.next` lists the pending partitions */
  axis_map axis_map;
  view result;      /* the first partition sets its buffer */
  view padded;      /* the result, padded to include out-of-bounds indices */
  view destination; /* the address that each iteration stores to */
  view layout;
  const view *indirect_offsets;
  bool has_simple_index, has_output_index, has_started, accumulates;
  value mask;
} statement;

axis_map get_axis_map(const view *indexed, const value *name, const view *declared);
view get_iteration_space(const statement *s, const loop_partition *partition);
view restrict_address(builder *b, view address);
bool is_partition_empty(const statement *s);

void order_indices(builder *b, const view *indexed, const axis_map *map, value index, value *ordered);
bool find_footprint(builder *b, const view *indexed, const value *index, view *footprint);
view compute_address(builder *b, const view *indexed, const value *index, const view **indirect_offsets);

#endif
