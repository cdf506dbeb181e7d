# Make looks in /usr/local/include and /usr/include. For another prefix: make -I PREFIX/include
include opforge.mk

$(call opforge_add_kernels,LAYER,layer.yaml)

build/app: main.c $(LAYER_OBJECTS) $(LAYER_HEADERS)
	$(CC) $(LAYER_CPPFLAGS) $(CFLAGS) -o $@ main.c $(LAYER_OBJECTS) $(LAYER_LDLIBS)

.PHONY: clean
clean:
	rm -rf build
