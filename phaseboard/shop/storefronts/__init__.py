"""Following Shopify and WooCommerce."""
