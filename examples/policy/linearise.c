/* Gets a policy's action and its Jacobian in one call, and holds the Jacobian against central differences. */
#include "../common.h"
#include "policy.h"

enum { SENSORS = 48, JOINTS = 12, CALLS = 100 };

/* Random weights stand in for trained ones. */
static struct {
  float w1[SENSORS * 512], b1[512], w2[512 * 256], b2[256], w3[256 * 128], b3[128], w4[128 * JOINTS], b4[JOINTS];
} weights;
static float sensors[SENSORS], action[JOINTS], gain[JOINTS * SENSORS], estimate[JOINTS * SENSORS];

static void estimate_gain(const policy_args *a) {
  const float nudge = 0.02F;
  for (int sensor = 0; sensor < SENSORS; sensor++) {
    const float reading = sensors[sensor];
    for (int side = -1; side <= 1; side += 2) {
      sensors[sensor] = reading + (float)side * nudge;
      must_succeed(policy_forward(a));
      for (int joint = 0; joint < JOINTS; joint++) {
        estimate[joint * SENSORS + sensor] += (float)side * action[joint] / (2 * nudge);
      }
    }
    sensors[sensor] = reading;
  }
}

int main(void) {
  policy_args a = {.sensors = DRAW(sensors, 1), .action = action, .gain = gain};
  a.w1 = DRAW(weights.w1, 0.3), a.b1 = DRAW(weights.b1, 0.1), a.w2 = DRAW(weights.w2, 0.1),
  a.b2 = DRAW(weights.b2, 0.1);
  a.w3 = DRAW(weights.w3, 0.2), a.b3 = DRAW(weights.b3, 0.1), a.w4 = DRAW(weights.w4, 0.2),
  a.b4 = DRAW(weights.b4, 0.1);
  static _Alignas(64) char prepared[POLICY_PREPARED_SIZE];
  static _Alignas(64) char workspace[POLICY_WORKSPACE_SIZE];
  a.prepared = prepared, a.workspace = workspace;
  must_succeed(policy_prepare(&a));
  estimate_gain(&a);

  const double start = seconds();
  for (int call = 0; call < CALLS; call++) {
    must_succeed(policy_forward(&a));
  }
  printf("The action and its %d x %d Jacobian take %.0f us.\n", JOINTS, SENSORS, 1e6 * (seconds() - start) / CALLS);
  printf("Central differences are within %.1g of it.\n",
         must_agree("the Jacobian", gain, estimate, sizeof gain / sizeof *gain, 1e-3));
  return 0;
}
